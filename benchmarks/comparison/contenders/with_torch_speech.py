"""A plain DataLoader. It is given every length, sorts the whole corpus, and cuts by the budget."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import soundfile
import torch

from comparison.speech import BATCH_SAMPLES, BINS, RATE, read_lengths
from comparison.work import Batch, Read
from harness import epochs_of

ROOT = Path(__file__).parents[3]
Fbank = Callable[[np.ndarray], np.ndarray]


class Utterances(torch.utils.data.Dataset):
    def __init__(self, paths: list[Path], fbank: Fbank) -> None:
        self._paths = paths
        self._fbank = fbank

    def __getitem__(self, index: int) -> torch.Tensor:
        return torch.from_numpy(self._fbank(soundfile.read(self._paths[index], dtype="float32")[0]))


@contextmanager
def our_fbank(folder: Path, workers: int) -> Iterator[Read]:
    """With the same features as seqfeed, what differs is the loader alone."""
    sys.path += [str(ROOT / "client"), str(ROOT / "service")]  # The peers' venv has no seqfeed.
    from seqfeed_service.audio.fbank import log_mel

    yield _reader(folder, workers, partial(log_mel, rate=RATE, bins=BINS, snip_edges=False))


@contextmanager
def kaldi_fbank(folder: Path, workers: int) -> Iterator[Read]:
    import kaldi_native_fbank as knf

    options = knf.FbankOptions()
    options.frame_opts.dither, options.frame_opts.snip_edges = 0, False
    options.mel_opts.num_bins = BINS

    def fbank(samples: np.ndarray) -> np.ndarray:
        computer = knf.OnlineFbank(options)
        computer.accept_waveform(RATE, samples * 32768)
        computer.input_finished()
        return np.stack([computer.get_frame(n) for n in range(computer.num_frames_ready)])

    yield _reader(folder, workers, fbank)


def _reader(folder: Path, workers: int, fbank: Fbank) -> Read:
    lengths = read_lengths(folder)
    paths, batches = sorted(lengths, key=lengths.get), [[]]
    for index, path in enumerate(paths):
        if (len(batches[-1]) + 1) * lengths[path] > BATCH_SAMPLES:
            batches.append([])
        batches[-1].append(index)
    np.random.default_rng(0).shuffle(batches)
    loader = torch.utils.data.DataLoader(
        Utterances(paths, fbank), batch_sampler=batches, collate_fn=_collate, num_workers=workers
    )
    return partial(epochs_of, loader)


def _collate(rows: list[torch.Tensor]) -> Batch:
    features = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)
    return features, torch.tensor([len(row) for row in rows])
