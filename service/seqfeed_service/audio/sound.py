"""Sound files, through libsndfile and soxr.

Bad audio raises Unfit, with a message that continues the file's name: "is cut short".
"""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from seqfeed.errors import JobError
from seqfeed_service.audio import containers, mp3, ogg
from seqfeed_service.audio.byte_ranges import ByteRange, open_range
from seqfeed_service.columns.types import Unfit
from seqfeed_service.files.remote import is_url
from seqfeed_service.job.schema import SAMPLE_RATE_MAX
from seqfeed_service.util.arrays import LENGTH_MAX, Array

# Samples are clipped to [-1, 1]. A lossy codec or a resampler overshoots that, but not by so much.
PEAK_MAX = 2
_BLOCK_SAMPLES = 1 << 20
_FLOATS = ("FLOAT", "DOUBLE")
_LOSSY_FLOATS = ("VORBIS", "OPUS", "MPEG")
_TRIED_FRAMES = 4096
# An MP3 frame borrows bits from those before it, and an Opus decoder's state takes time to settle.
# So the first samples after a seek are wrong.
_LEAD_IN_FRAMES = {"MPEG_LAYER_III": 1 << 16, "OPUS": 1 << 15}
# The MP3 decoder also prints a complaint, which decoding from the start avoids where that is cheap.
_MP3_UNSOUGHT_FRAMES = 1 << 20
_VORBIS_BLOCK_FRAMES_MAX = 8192
_FULL_LOG_CHARACTERS = 2000
_SPHERE_HEADER_BYTES = 1024
_READ_DIRECTLY = (b"fLaC", b"RIFF")
# libsndfile decodes these from their start only.
_UNSEEKABLE = ("DPCM", "DWVW", "G72", "GSM", "NMS")
# This is further than soxr's filter reaches, in samples at the lower of the two rates.
_MARGIN = 512


class Header(NamedTuple):
    frames: int
    rate: int
    seek_max: int  # The last frame to which a seek is exact.
    peak: float = 0  # It covers only the samples that `probe` decoded.
    is_late: bool = False  # It is decoded with a lead that it should not have, and without its end.
    channels: int = 1


@cache
def libraries() -> tuple[Any, Any]:
    """Import and return soundfile and soxr, which only a job with audio needs."""
    try:
        import soundfile
        import soxr
    except ImportError:
        raise JobError('type = "audio" needs two packages: pip install soundfile soxr') from None
    return soundfile, soxr


def probe(content: ByteRange | bytes, *, thorough: bool) -> Header:
    """Read the header, and check that the end is there. If `thorough`, decode all of it too.

    Floats may be at any scale, so they are read in any case, and so is a lossy codec's beginning.
    """
    with _source(content) as file:
        file.seek(0)
        last_page = ogg.check_pages(file) if file.read(4) == ogg.MAGIC else 0
        with _opened(file) as sound:
            if not sound.frames:
                raise Unfit("has no samples")
            if sound.frames > LENGTH_MAX or sound.samplerate > SAMPLE_RATE_MAX:
                raise Unfit(
                    f"has no usable length in its header ({sound.frames} samples at "
                    f"{sound.samplerate} Hz); encode it again, to a file and not a pipe"
                )
            containers.check_size(file, sound)
            seek_max, is_late = _seek_max(sound, last_page), _is_late(sound)
            peak = _try_samples(sound, thorough)
            return Header(sound.frames, sound.samplerate, seek_max, peak, is_late, sound.channels)


def resampled_length(frames: int, ratio: Fraction) -> int:
    """Return the length as soxr rounds it. `ratio` is the samples out for each sample in."""
    return max((2 * frames * ratio.numerator + ratio.denominator) // (2 * ratio.denominator), 1)


def decode(
    content: ByteRange | bytes,
    header: Header,
    ratio: Fraction,
    slices: list[tuple[int, Array]],
    clip: range | None = None,
    channel: int | None = None,
) -> None:
    """Fill each array with the resampled clip from its start on. Past the end, the last repeats.

    The clip is the frames `clip` of the recording, as if they were a file of their own. Each slice
    gets a new decoder, so that it never depends on which others are asked for with it. Without a
    `channel`, all of them are averaged.
    """
    clip = clip or range(header.frames)

    def fill(file: Any) -> None:
        for start, target in slices:
            with _opened(file) as sound:
                if (sound.frames, sound.samplerate) != (header.frames, header.rate):
                    raise Changed(
                        f"has {sound.frames} samples at {sound.samplerate} Hz, but had "
                        f"{header.frames} at {header.rate} Hz when it was prepared"
                    )
                if (channel or 0) >= sound.channels:
                    raise Changed(f"has lost its channel {channel} since it was prepared")
                low, high = _frames_for(start, len(target), ratio, len(clip))
                _go_to(sound, clip.start + low, header.seek_max)
                samples = _resampled(_read(sound, high - low, channel), ratio)
                is_in_range = ratio == 1 and sound.subtype.startswith("PCM")
            own = samples[start - int(low * ratio) :][: len(target)]
            if is_in_range:
                target[: len(own)] = own
            else:
                np.clip(own, -1, 1, out=target[: len(own)])
            target[len(own) :] = min(max(samples[-1], -1), 1)

    # libsndfile is faster where it reads a file by itself, but a failed read then passes for
    # damage. So after any fault the file is read again through Python, which tells the two apart.
    if isinstance(content, ByteRange) and not (content.offset or is_url(content.path)):
        with suppress(Unfit), open(content.path, "rb", buffering=0) as file:
            if os.fstat(file.fileno()).st_size == content.size and file.read(4) in _READ_DIRECTLY:
                return fill(file)
    with _source(content) as file:
        return fill(file)


class Changed(Unfit):
    """The clip is not the one that was prepared."""


def as_wav(samples: Array, rate: int) -> bytes:
    file, (soundfile, _) = io.BytesIO(), libraries()
    soundfile.write(file, samples, rate, "FLOAT", format="WAV")
    return file.getvalue()


@contextmanager
def _source(content: ByteRange | bytes) -> Iterator[Any]:
    """Open the file that decoders read. An MP3 that lacks its length is given one."""
    if not (len(content) if isinstance(content, bytes) else content.size):
        raise Unfit("is empty")
    with open_range(content) as file:
        mended = mp3.with_length(file) if file.read(3).startswith((b"ID3", b"\xff")) else None
        yield io.BytesIO(mended) if mended else file


@contextmanager
def _opened(file: Any) -> Iterator[Any]:
    soundfile, _ = libraries()
    file.seek(0)
    try:
        # libsndfile closes a descriptor even when it fails, so it gets one of its own.
        own = os.dup(file.fileno()) if isinstance(file, io.FileIO) else file
        with soundfile.SoundFile(own) as sound:
            # Else soundfile seeks after each read, which restarts a lossy decoder.
            sound.seekable = lambda: False
            yield sound
    except soundfile.LibsndfileError as fault:
        file.seek(0)
        if (head := file.read(_SPHERE_HEADER_BYTES)).startswith(b"NIST") and b"shorten" in head:
            raise Unfit("is SPHERE compressed with shorten; convert it with sph2pipe") from None
        raise Unfit(
            "is cut short, damaged, or not WAV, FLAC, Ogg or MP3 "
            f"({fault.error_string.rstrip('.')})"
        ) from None


def _frames_for(start: int, count: int, ratio: Fraction, frames: int) -> tuple[int, int]:
    """Return the range of stored frames that decide a slice.

    It begins where the samples of the two rates coincide.
    """
    margin = 0 if ratio == 1 else int(_MARGIN / min(ratio, Fraction(1)))
    low = max(min(int(start / ratio), frames - 1) - margin, 0)
    high = min(int((start + count) / ratio) + margin + 1, frames)
    return low - low % ratio.denominator, high


def _try_samples(sound: Any, thorough: bool) -> float:
    """Decode as much as `probe` needs, and return the peak of that."""
    is_compressed = sound.format == "FLAC" or not sound.subtype.startswith("PCM")
    if sound.subtype in _FLOATS or (thorough and is_compressed):
        return _peak(sound, 0, sound.frames)
    if sound.subtype.startswith(_LOSSY_FLOATS):
        peak = _peak(sound, 0, min(sound.frames, _TRIED_FRAMES))
        return peak if peak <= PEAK_MAX else _peak(sound, 0, sound.frames)
    return _peak(sound, sound.frames - 1, sound.frames) if sound.format == "FLAC" else 0


def _peak(sound: Any, start: int, stop: int) -> float:
    if not sound.subtype.startswith(_UNSEEKABLE):
        sound.seek(start)
    return max(float(np.abs(block).max()) for block in _blocks(sound, stop - start))


def _is_late(sound: Any) -> bool:
    """Tell whether a Vorbis stream asks to drop its first samples, which libsndfile only logs."""
    return bool(sound.subtype == "VORBIS" and "nonsensical" in sound.extra_info)


def _seek_max(sound: Any, last_page_frames: int) -> int:
    if sound.subtype.startswith(_UNSEEKABLE):
        return 0
    if sound.subtype != "VORBIS":
        return int(sound.frames)
    # In a late stream, a seek and a read from the start disagree. A full log may hide that it is.
    if _is_late(sound) or len(sound.extra_info) >= _FULL_LOG_CHARACTERS:
        return 0
    # libsndfile finds a frame by counting back from a page's end. The last page's end is trimmed,
    # so a seek into that page misses. It may last many seconds, which no fixed lead-in covers.
    return int(max(sound.frames - last_page_frames - _VORBIS_BLOCK_FRAMES_MAX, 0))


def _go_to(sound: Any, frame: int, seek_max: int) -> None:
    """Seek as near to `frame` as is exact, and decode the rest of the way."""
    sought = max(min(frame - _LEAD_IN_FRAMES.get(sound.subtype, 0), seek_max), 0)
    if sound.format == "MP3" and frame <= _MP3_UNSOUGHT_FRAMES:
        sought = 0
    # Without a seek, an Opus stream that was cut from a longer one keeps its encoder's delay.
    if sought or sound.subtype == "OPUS":
        sound.seek(sought)
    for _ in _blocks(sound, frame - sought):
        pass


def _read(sound: Any, frames: int, channel: int | None) -> Array:
    """Read the next frames of one channel, or mixed down to mono."""

    def mono(block: Array) -> Array:
        return block.mean(axis=1) if channel is None else np.ascontiguousarray(block[:, channel])

    blocks = [each if each.ndim == 1 else mono(each) for each in _blocks(sound, frames)]
    return blocks[0] if len(blocks) == 1 else np.concatenate(blocks)


def _blocks(sound: Any, frames: int) -> Iterator[Array]:
    """Yield the next frames in blocks, so that a header with a false length claims no memory."""
    size = _BLOCK_SAMPLES // sound.channels
    for start in range(0, frames, size):
        wanted = min(size, frames - start)
        if sound.subtype == "PCM_16":  # libsndfile would convert it a few KB at a time.
            block = sound.read(wanted, "int16").astype(np.float32)
            block *= np.float32(2**-15)
        else:
            block = sound.read(wanted, "float32")
        if len(block) < wanted:
            raise Unfit(f"is cut short or damaged: its header promises {sound.frames} samples")
        if sound.subtype in _FLOATS and not np.isfinite(block).all():
            raise Unfit("has samples that are not finite")
        yield block


def _resampled(samples: Array, ratio: Fraction) -> Array:
    if ratio == 1:
        return samples
    _, soxr = libraries()
    made: Array = soxr.resample(samples, ratio.denominator, ratio.numerator)
    return made if len(made) else samples[:1]
