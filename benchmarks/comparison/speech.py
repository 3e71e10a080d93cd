"""WAV files to 80-bin filterbanks: shuffle, group by length, cut by seconds, decode, and pad."""

from pathlib import Path

import numpy as np

from comparison.work import Batch, Contender, Corpus, Data, Totals, Work

RATE = 16_000
SHIFT = RATE // 100  # Samples from one frame to the next.
BINS = 80
BATCH_SAMPLES = 200 * RATE
HOURS = 5
SMALL_SHARE = 0.1  # For kaldi-native-fbank, which is slow enough to show its rate on that.
FRAMES_PER_S = RATE // SHIFT
BUDGET_SLACK = 1.05  # Frames are rounded, and Lhotse's last row may take a batch a little over.

_WAVEFORMS = f"""
[fields.audio]
type = "audio"

[sources.speech]
files = "train.tsv"

[batch]
max_tokens = {BATCH_SAMPLES}
"""
# Lhotse counts on a frame for each 10 ms, so nobody snips the edges.
FBANK = f"""
[[transform]]
call = "fbank"
args = {{ field = "audio", bins = {BINS}, snip_edges = false }}
"""


def joined_clips(clips: Path) -> np.ndarray:
    """Return all the clips end to end, as 16-bit samples at RATE that last 40 s or more."""
    # These are imported here, since the peers' venv imports this module too.
    import soundfile
    import soxr

    recordings = [soundfile.read(path, dtype="float32") for path in sorted(clips.rglob("*.wav"))]
    if not recordings:
        raise SystemExit(f"{clips} holds no .wav files")
    speech = np.concatenate([soxr.resample(samples, rate, RATE) for samples, rate in recordings])
    return np.resize(speech.clip(-1, 1) * 32767, max(len(speech), 40 * RATE)).astype(np.int16)


def write_corpus(clips: Path, folder: Path, hours: float, suffix: str) -> np.ndarray:
    """Write utterances of 2 to 20 s, cut from the joined clips, and return their lengths."""
    import soundfile

    speech = joined_clips(clips)
    folder.mkdir(exist_ok=True)
    rng, lengths, total = np.random.default_rng(0), {}, 0
    while total < hours * 3600 * RATE:
        name, length = f"{len(lengths)}.{suffix}", int(rng.integers(2 * RATE, 20 * RATE))
        soundfile.write(folder / name, speech[rng.integers(len(speech) - length) :][:length], RATE)
        lengths[name] = length
        total += length
    lines = [f"{name}\t{length}\n" for name, length in lengths.items()]
    (folder / "train.tsv").write_text("".join(["audio\tsamples\n", *lines]))
    (folder / "waveforms.toml").write_text(_WAVEFORMS)
    (folder / "fbank.toml").write_text(_WAVEFORMS + FBANK)
    return np.array(list(lengths.values()))


def read_lengths(folder: Path) -> dict[Path, int]:
    rows = [line.split("\t") for line in (folder / "train.tsv").read_text().splitlines()[1:]]
    return {folder / name: int(samples) for name, samples in rows}


def make(clips: Path, folder: Path, scale: float) -> Data:
    hours = HOURS * scale
    whole = _write(clips, folder / "whole", hours)
    title = f"{hours:g} hours in {whole.expected['rows']:,} WAV files, with {BINS}-bin filterbanks"
    small = _write(clips, folder / "small", hours * SMALL_SHARE)
    return Data(title, whole, small)


def take(batch: Batch) -> float:
    _features, frames = batch
    return int(frames.sum()) / FRAMES_PER_S


def totals(batch: Batch) -> Totals:
    """Check and count a batch, which is the features and each row's number of frames."""
    features, frames = map(np.asarray, batch)
    rows, longest = len(frames), int(frames.max())
    if features.dtype != np.float32 or features.shape != (rows, longest, BINS):
        raise ValueError(f"a batch is {features.dtype} {features.shape}: not padded filterbanks")
    if rows * longest * SHIFT > BATCH_SAMPLES * BUDGET_SLACK:
        raise ValueError(f"a batch has {rows} rows of {longest} frames: over the budget")
    if not np.isfinite(features).all():
        raise ValueError("a batch has features that are not finite")
    return _sums(frames) | {"padded": rows * longest}


def frame_sums(samples: np.ndarray) -> dict[str, float]:
    """Return what an epoch of utterances with so many samples must add up to."""
    return _sums((samples + SHIFT // 2) // SHIFT)


def _write(clips: Path, folder: Path, hours: float) -> Corpus:
    return Corpus(folder, frame_sums(write_corpus(clips, folder, hours, "wav")))


def _sums(frames: np.ndarray) -> dict[str, float]:
    real, squares = int(frames.sum()), int(np.square(frames, dtype=np.int64).sum())
    return {"units": real / FRAMES_PER_S, "real": real, "rows": len(frames), "squares": squares}


WORK = Work(
    input="clips",
    make=make,
    unit="seconds of audio",
    cpu_per=36_000,
    take=take,
    totals=totals,
    contenders=(
        Contender("seqfeed", "seqfeed", "with_seqfeed:speech"),
        # Lhotse imports urllib3, and does not ask for it.
        Contender("lhotse", "Lhotse", "with_lhotse:speech", "lhotse urllib3"),
        Contender(
            "torch",
            "DataLoader, calling seqfeed's fbank",
            "with_torch_speech:our_fbank",
            "torch soundfile backports.zstd fsspec msgpack pydantic pyzmq xxhash zlib-ng",
        ),
        Contender(
            "torch-kaldi",
            "DataLoader, calling kaldi-native-fbank",
            "with_torch_speech:kaldi_fbank",
            "torch soundfile kaldi-native-fbank",
            small=True,
        ),
    ),
)
