"""Small recordings, and jobs over them."""

import io
import struct
import sys
from pathlib import Path

import numpy as np
import soundfile

from support.jobs import read_epoch, write_job, write_jsonl

SPEECH_TOOLS = Path(sys.prefix, "speech-tools")
AUDIO = {"type": "audio"}
_KINDS = {
    "wav": ("WAV", "PCM_16"),
    "flac": ("FLAC", "PCM_16"),
    "ogg": ("OGG", "VORBIS"),
    "opus": ("OGG", "OPUS"),
    "mp3": ("MP3", "MPEG_LAYER_III"),
}


def noise(count, seed=0):
    """Samples that 16 bits hold exactly."""
    return (np.random.default_rng(seed).integers(-9000, 9000, count) / 32768).astype(np.float32)


def tone(count, hertz=440, rate=16000):
    return (0.5 * np.sin(2 * np.pi * hertz * np.arange(count) / rate)).astype(np.float32)


def encoded(samples, rate=16000, kind="wav"):
    file = io.BytesIO()
    soundfile.write(file, samples, rate, format=_KINDS[kind][0], subtype=_KINDS[kind][1])
    return file.getvalue()


def write_clips(folder, clips, name="clips", **columns):
    """A manifest and its files. A clip is samples at 16 kHz, or a file's bytes."""
    Path(folder, name).mkdir(parents=True, exist_ok=True)
    records = []
    for number, clip in enumerate(clips):
        path = f"{name}/{number}.audio"
        Path(folder, path).write_bytes(clip if isinstance(clip, bytes) else encoded(clip))
        records.append({"audio": path} | {key: own[number] for key, own in columns.items()})
    return write_jsonl(Path(folder, f"{name}.jsonl"), records)


def audio_job(folder, files, audio=None, fields=None, source=None, **keys):
    return write_job(
        folder,
        fields={"audio": AUDIO | (audio or {})} | (fields or {}),
        sources={"speech": {"files": files} | (source or {})},
        **{"batch": {"max_rows": 4}} | keys,
    )


def unpadded(batches, field="audio"):
    """Each real row's id and array, in the order of the stream."""
    return [
        (id_, row[:length])
        for batch in batches
        for id_, row, length in zip(batch.ids, batch[field], batch.lengths[field], strict=True)
        if id_ >= 0
    ]


def heard(job, field="audio"):
    """An epoch's rows in stored order."""
    return [row for _, row in sorted(unpadded(read_epoch(job), field), key=lambda each: each[0])]


def assert_same(found, expected, atol=0):
    assert [len(each) for each in found] == [len(each) for each in expected]
    for own, other in zip(found, expected, strict=True):
        np.testing.assert_allclose(own, other, rtol=0, atol=atol)


def write_kaldi(folder, **files):
    """Each file is its lines. `wav_scp` stands for wav.scp."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name, lines in files.items():
        Path(folder, name.replace("_", ".")).write_text("".join(f"{line}\n" for line in lines))
    return str(folder)


def plain_matrix(values, kind="FM"):
    head = f"\0B{kind} ".encode() + struct.pack("<BiBi", 4, len(values), 4, values.shape[1])
    return head + values.astype("<f4" if kind == "FM" else "<f8").tobytes()


def compressed_matrix(kind, low, span, shape, *stored):
    head = f"\0B{kind} ".encode() + struct.pack("<ffii", low, span, *shape)
    return head + b"".join(each.tobytes() for each in stored)


def write_ark(path, contents):
    """Return the lines of its scp file, which name it without a folder."""
    content, lines = bytearray(), []
    for key, own in contents.items():
        content += f"{key} ".encode()
        lines.append(f"{key} {Path(path).name}:{len(content)}")
        content += own
    Path(path).write_bytes(content)
    return lines


def supervision(start, duration, text="words", **keys):
    return {"start": start, "duration": duration, "text": text, "speaker": "ann"} | keys


def cut(name, start, duration, source="talk.wav", kind="file", recording=None, **keys):
    """A MonoCut of a recording at 16 kHz, whose one supervision has the cut's name as its text."""
    sources = [{"type": kind, "channels": [0], "source": source}]
    return {
        "id": name,
        "start": start,
        "duration": duration,
        "channel": 0,
        "supervisions": [supervision(0, duration, name, language="en")],
        "recording": {"sources": sources, "sampling_rate": 16000} | (recording or {}),
        "type": "MonoCut",
    } | keys


def ogg_pages(content):
    pages = []
    while content:
        size = 27 + content[26] + sum(content[27 : 27 + content[26]])
        pages.append(content[:size])
        content = content[size:]
    return pages


def ogg_page(page):
    """With its checksum made right, as RFC 3533 defines it."""
    checksum = 0
    for byte in page[:22] + bytes(4) + page[26:]:
        checksum ^= byte << 24
        for _ in range(8):
            checksum = checksum << 1 ^ (0x1_04C1_1DB7 if checksum >> 31 else 0)
    return page[:22] + checksum.to_bytes(4, "little") + page[26:]
