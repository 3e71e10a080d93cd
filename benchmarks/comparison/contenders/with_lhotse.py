"""Lhotse: a lazy manifest, dynamic bucketing, and features on the fly in a DataLoader's workers."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from lhotse import CutSet, Fbank, FbankConfig, RecordingSet, set_current_audio_backend
from lhotse.dataset import DynamicBucketingSampler, OnTheFlyFeatures

from comparison.speech import BATCH_SAMPLES, BINS, RATE, read_lengths
from comparison.work import Batch, Read

# Its default of 10 pads 9%. This is about the most that leaves a full batch in each, at five hours.
BUCKETS = 100


class Features(torch.utils.data.Dataset):
    """`K2SpeechRecognitionDataset` without its checks and transcripts, which nobody else has."""

    def __init__(self) -> None:
        fbank = Fbank(FbankConfig(num_filters=BINS, high_freq=0))  # 0 is up to half the rate.
        # A row at a time stays in the processor's cache, and is much faster than a batch at once.
        self._compute = OnTheFlyFeatures(fbank, use_batch_extract=False)

    def __getitem__(self, cuts: CutSet) -> Batch:
        return self._compute(cuts)


@contextmanager
def speech(folder: Path, workers: int) -> Iterator[Read]:
    set_current_audio_backend("LibsndfileBackend")
    manifest = folder / "cuts.jsonl"
    if not manifest.exists():
        CutSet.from_manifests(RecordingSet.from_dir(folder, "*.wav")).to_file(manifest)
    utterances = len(read_lengths(folder))
    sampler = DynamicBucketingSampler(
        CutSet.from_jsonl_lazy(manifest),
        max_duration=BATCH_SAMPLES / RATE,
        num_buckets=min(BUCKETS, utterances),
        shuffle=True,
    )
    loader = torch.utils.data.DataLoader(
        Features(), sampler=sampler, batch_size=None, num_workers=workers
    )

    def read(epochs: int) -> Iterator[Batch]:
        for epoch in range(epochs):
            sampler.set_epoch(epoch)
            yield from loader

    yield read
