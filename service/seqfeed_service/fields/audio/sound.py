"""Sound files, through libsndfile and soxr.

Bad audio raises Unfit, with a message that continues the file's name: "is cut short".
"""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from seqfeed.errors import JobError
from seqfeed_service.basics.arrays import Array
from seqfeed_service.fields.audio import mp3
from seqfeed_service.fields.audio.spans import Span, open_span
from seqfeed_service.fields.columns import Unfit
from seqfeed_service.job.schema import SAMPLE_RATE_MAX

SAMPLES_MAX = (1 << 31) - 1
_BLOCK_SAMPLES = 1 << 20
# An MP3 frame borrows bits from those before it. So the first samples after a seek are wrong, and
# the decoder prints a complaint, which decoding from the start avoids where that is cheap.
_MP3_LEAD_IN_FRAMES = 1 << 16
_MP3_UNSOUGHT_FRAMES = 1 << 20
# libsndfile mends a cut file's length in silence, but for a line in its log.
_SHORT_CHUNK = re.compile(r"^ *(?:data|SSND) *: (\d+) \(should be (\d+)\)", re.MULTILINE)
# Either alone is harmless: a recorder that was stopped, or a tag at the end.
_SHORT_OGG = re.compile("lacks an end-of-stream.*Junk after the last page", re.DOTALL)
# A program that writes to a pipe cannot go back to its header, and gives a size from here up.
_UNKNOWN_BYTES = 0x7F00_0000
# More than soxr's filter reaches, in samples at the lower of the two rates.
_MARGIN = 512


class Header(NamedTuple):
    frames: int
    rate: int


@cache
def libraries() -> tuple[Any, Any]:
    """soundfile and soxr, which only a job with audio needs."""
    try:
        import soundfile
        import soxr
    except ImportError:
        raise JobError('type = "audio" needs two packages: pip install soundfile soxr') from None
    return soundfile, soxr


def probe(content: Span | bytes, *, thorough: bool) -> Header:
    """Reads the header, and sees that the end is there. If `thorough`, decodes all of it too."""
    with _source(content) as file, _opened(file) as sound:
        if not sound.frames:
            raise Unfit("has no samples")
        if sound.frames > SAMPLES_MAX or sound.samplerate > SAMPLE_RATE_MAX:
            raise Unfit(
                f"has no usable length in its header ({sound.frames} samples at "
                f"{sound.samplerate} Hz); encode it again, to a file and not a pipe"
            )
        log = sound.extra_info
        short = _SHORT_CHUNK.search(log)
        if short and int(short[2]) + 8 < int(short[1]) < _UNKNOWN_BYTES:
            raise Unfit(f"is cut short: it has {short[2]} of its {short[1]} bytes of samples")
        if sound.format == "OGG" and _SHORT_OGG.search(log):
            raise Unfit("is cut short: it lacks its last page")
        if thorough and (sound.format == "FLAC" or not sound.subtype.startswith("PCM")):
            for _ in _blocks(sound, 0, sound.frames):
                pass
        elif sound.format == "FLAC":
            next(_blocks(sound, sound.frames - 1, sound.frames))
        return Header(sound.frames, sound.samplerate)


def resampled_length(frames: int, ratio: Fraction) -> int:
    """As soxr rounds it. `ratio` is samples out for each sample in."""
    return max((2 * frames * ratio.numerator + ratio.denominator) // (2 * ratio.denominator), 1)


def decode(
    content: Span | bytes, header: Header, ratio: Fraction, slices: list[tuple[int, Array]]
) -> None:
    """Fill each array with the resampled clip from its start on. Past the end, the last repeats.

    Each slice gets a new decoder, so that it never depends on which others are asked for with it.
    """
    with _source(content) as file:
        for start, target in slices:
            with _opened(file) as sound:
                if (found := Header(sound.frames, sound.samplerate)) != header:
                    raise Changed(
                        f"has {found.frames} samples at {found.rate} Hz, but had {header.frames} "
                        f"at {header.rate} Hz when it was prepared"
                    )
                low, high = _frames_for(start, len(target), ratio, header.frames)
                samples = _resampled(_read(sound, low, high), ratio)
            own = samples[start - int(low * ratio) :][: len(target)]
            np.clip(own, -1, 1, out=target[: len(own)])
            target[len(own) :] = min(max(samples[-1], -1), 1)


class Changed(Unfit):
    """The clip is not the one that was prepared."""


def as_wav(samples: Array, rate: int) -> bytes:
    file, (soundfile, _) = io.BytesIO(), libraries()
    soundfile.write(file, samples, rate, "FLOAT", format="WAV")
    return file.getvalue()


@contextmanager
def _source(content: Span | bytes) -> Iterator[Any]:
    """The file that decoders read."""
    if not (len(content) if isinstance(content, bytes) else content.size):
        raise Unfit("is empty")
    with open_span(content) as file:
        mended = mp3.with_length(file) if file.read(3).startswith((b"ID3", b"\xff")) else None
        yield io.BytesIO(mended) if mended else file


@contextmanager
def _opened(file: Any) -> Iterator[Any]:
    soundfile, _ = libraries()
    file.seek(0)
    try:
        with soundfile.SoundFile(file) as sound:
            # Else soundfile seeks after each read, which restarts a lossy decoder.
            sound.seekable = lambda: False
            yield sound
    except soundfile.LibsndfileError as fault:
        raise Unfit(
            "is cut short, damaged, or not WAV, FLAC, Ogg or MP3 "
            f"({fault.error_string.rstrip('.')})"
        ) from None


def _frames_for(start: int, count: int, ratio: Fraction, frames: int) -> tuple[int, int]:
    """The stored frames that decide a slice. They begin where the two rates' samples coincide."""
    margin = 0 if ratio == 1 else int(_MARGIN / min(ratio, Fraction(1)))
    low = max(min(int(start / ratio), frames - 1) - margin, 0)
    high = min(int((start + count) / ratio) + margin + 1, frames)
    return low - low % ratio.denominator, high


def _read(sound: Any, low: int, high: int) -> Array:
    blocks = list(_blocks(sound, low, high))
    return blocks[0] if len(blocks) == 1 else np.concatenate(blocks)


def _blocks(sound: Any, low: int, high: int) -> Iterator[Array]:
    """Mono. In blocks, so that a header that lies about the length claims no memory."""
    lead_in = 0
    if sound.format == "MP3":
        lead_in = low if low <= _MP3_UNSOUGHT_FRAMES else _MP3_LEAD_IN_FRAMES
    if low > lead_in:
        sound.seek(low - lead_in)
    if lead_in:
        sound.read(lead_in, "int16")
    size = _BLOCK_SAMPLES // sound.channels
    for start in range(low, high, size):
        wanted = min(size, high - start)
        if sound.subtype == "PCM_16":  # libsndfile would convert it a few KB at a time.
            block = sound.read(wanted, "int16") * np.float32(2**-15)
        else:
            block = sound.read(wanted, "float32")
        if len(block) < wanted:
            raise Unfit(f"is cut short or damaged: its header promises {sound.frames} samples")
        if sound.subtype in ("FLOAT", "DOUBLE") and not np.isfinite(block).all():
            raise Unfit("has samples that are not finite")
        yield block if block.ndim == 1 else block.mean(axis=1)


def _resampled(samples: Array, ratio: Fraction) -> Array:
    if ratio == 1:
        return samples
    _, soxr = libraries()
    made: Array = soxr.resample(samples, ratio.denominator, ratio.numerator)
    return made if len(made) else samples[:1]
