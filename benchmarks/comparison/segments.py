"""Segments of hour-long FLAC recordings, half of them with noise, to 80-bin filterbanks."""

import json
import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from comparison import speech
from comparison.speech import BATCH_SAMPLES, BINS, HOURS, RATE, frame_sums, joined_clips
from comparison.work import Batch, Contender, Corpus, Data, Totals, Work

SNR_DB, NOISY_SHARE = (10, 20), 0.5  # These are the defaults of both contenders.
NOISE_FILES, VOICES = 60, 4
# Each segment starts in silence, so its first frame shows whether it was given noise.
LEAD_IN_SAMPLES = RATE // 20
SILENT_LOG_MAX = -15
ROWS_FOR_A_SHARE = 500  # With fewer, the share that got noise is left to chance.

_JOB = f"""
[fields.audio]
type = "audio"
column = "audio_filepath"
offset = "offset"
duration = "duration"
sample_rate = {RATE}

[sources.speech]
files = "segments.jsonl"

[batch]
max_seconds = {BATCH_SAMPLES // RATE}

[[transform]]
call = "mix_noise"
args = {{ field = "audio", files = "noise", snr = {list(SNR_DB)}, probability = {NOISY_SHARE} }}

[[transform]]
call = "fbank"
args = {{ field = "audio", bins = {BINS}, snip_edges = false, fast = true }}
"""


def make(clips: Path, folder: Path, scale: float) -> Data:
    import soundfile  # The peers' venv imports this module too, and may lack it.

    heard, rng, hours = joined_clips(clips), np.random.default_rng(0), HOURS * scale
    records, lengths = [], []
    for number in range(count := math.ceil(hours)):
        name = f"{number}.flac"
        recording = _stretch(heard, round(hours / count * 3600 * RATE), rng)
        for start, length in _segments(len(recording), rng):
            recording[start : start + LEAD_IN_SAMPLES] = 0
            records.append(
                {"audio_filepath": name, "offset": start / RATE, "duration": length / RATE}
            )
            lengths.append(length)
        soundfile.write(folder / name, recording, RATE)
    (folder / "noise").mkdir()
    # It is babble in WAV files, as MUSAN has it, and some of them are shorter than a segment.
    for number, seconds in enumerate(np.geomspace(3, 180, NOISE_FILES)):
        voices = [_stretch(heard, int(seconds * RATE), rng) // VOICES for _ in range(VOICES)]
        soundfile.write(folder / f"noise/{number}.wav", sum(voices), RATE)
    (folder / "segments.jsonl").write_text("".join(json.dumps(each) + "\n" for each in records))
    (folder / "fbank.toml").write_text(_JOB)
    expected = frame_sums(np.array(lengths))
    if len(lengths) >= ROWS_FOR_A_SHARE:
        expected["noisy"] = NOISY_SHARE * len(lengths)
    title = (
        f"{len(lengths):,} segments of {count} FLAC recordings of {hours / count * 60:.0f} "
        f"minutes, with noise and {BINS}-bin filterbanks"
    )
    return Data(title, Corpus(folder, expected))


def read_segments(folder: Path) -> list[dict]:
    return list(map(json.loads, (folder / "segments.jsonl").read_text().splitlines()))


def totals(batch: Batch) -> Totals:
    first_frames = np.asarray(batch[0])[:, 0]
    return {**speech.totals(batch), "noisy": int((first_frames.max(axis=1) > SILENT_LOG_MAX).sum())}


def _stretch(samples: np.ndarray, length: int, rng: np.random.Generator) -> np.ndarray:
    return np.resize(np.roll(samples, rng.integers(len(samples))), length)


def _segments(samples: int, rng: np.random.Generator) -> Iterator[tuple[int, int]]:
    """Yield the starts and lengths of segments of 2 to 20 s, with up to a second between them."""
    start = 0
    while start + (length := int(rng.integers(2 * RATE, 20 * RATE))) <= samples:
        yield start, length
        start += length + int(rng.integers(RATE))


WORK = Work(
    input="clips",
    make=make,
    unit="seconds of audio",
    cpu_per=36_000,
    take=speech.take,
    totals=totals,
    tolerance={"noisy": 0.15},
    contenders=(
        Contender("seqfeed", "seqfeed", "with_seqfeed:speech"),
        Contender("lhotse", "Lhotse", "with_lhotse:segments", "lhotse urllib3"),
    ),
)
