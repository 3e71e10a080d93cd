"""WAV files to 80-bin filterbanks: shuffle, group by length, cut by seconds, decode, and pad."""

from pathlib import Path

import numpy as np

from comparison.speech.utterances import BATCH_SAMPLES, BINS, RATE, SHIFT, frames_of, write_corpus
from comparison.work import Batch, Contender, Data, Part, Tally, Work

HOURS = 5
SMALL_SHARE = 0.1  # For kaldi-native-fbank, which is slow enough to show its rate on that.
FRAMES_PER_S = RATE // SHIFT
BUDGET_SLACK = 1.05  # Frames are rounded, and Lhotse's last row may take a batch a little over.


def make(clips: Path, folder: Path, scale: float) -> Data:
    hours = HOURS * scale
    whole = _part(clips, folder / "whole", hours)
    title = f"{hours:g} hours in {whole.expected['rows']:,} WAV files, with {BINS}-bin filterbanks"
    small = _part(clips, folder / "small", hours * SMALL_SHARE)
    return Data(title, {"whole": whole, "small": small})


def take(batch: Batch) -> float:
    _features, frames = batch
    return int(frames.sum()) / FRAMES_PER_S


def tally(batch: Batch) -> Tally:
    """A batch is the features, and each row's frames."""
    features, frames = map(np.asarray, batch)
    rows, longest = len(frames), int(frames.max())
    if features.dtype != np.float32 or features.shape != (rows, longest, BINS):
        raise ValueError(f"a batch is {features.dtype} {features.shape}: not padded filterbanks")
    if rows * longest * SHIFT > BATCH_SAMPLES * BUDGET_SLACK:
        raise ValueError(f"a batch has {rows} rows of {longest} frames: over the budget")
    if not np.isfinite(features).all():
        raise ValueError("a batch has features that are not finite")
    return _sums(frames) | {"padded": rows * longest}


def _part(clips: Path, folder: Path, hours: float) -> Part:
    return Part(folder, _sums(frames_of(write_corpus(clips, folder, hours, "wav"))))


def _sums(frames: np.ndarray) -> dict[str, float]:
    real, squares = int(frames.sum()), int(np.square(frames, dtype=np.int64).sum())
    return {"units": real / FRAMES_PER_S, "real": real, "rows": len(frames), "squares": squares}


WORK = Work(
    input="clips",
    make=make,
    unit="seconds of audio",
    cpu_per=36_000,
    take=take,
    tally=tally,
    requirements=Path(__file__).with_name("requirements.txt"),
    contenders=(
        Contender("seqfeed", "seqfeed", f"{__name__}.with_seqfeed:start", ours=True),
        # Lhotse imports urllib3, and does not ask for it.
        Contender("lhotse", "Lhotse", f"{__name__}.with_lhotse:start", needs=("lhotse", "urllib3")),
        Contender(
            "torch",
            "DataLoader, calling seqfeed's fbank",
            f"{__name__}.with_torch:start_with_ours",
            needs=("torch", "soundfile", "msgpack", "pydantic", "pyzmq"),
        ),
        Contender(
            "torch-kaldi",
            "DataLoader, calling kaldi-native-fbank",
            f"{__name__}.with_torch:start_with_kaldi",
            part="small",
            needs=("torch", "soundfile", "kaldi-native-fbank"),
        ),
    ),
)
