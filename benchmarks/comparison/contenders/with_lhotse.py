"""Lhotse: a lazy manifest, dynamic bucketing, and features on the fly in a DataLoader's workers."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from lhotse import CutSet, Fbank, FbankConfig, MonoCut, RecordingSet, set_current_audio_backend
from lhotse.dataset import CutMix, DynamicBucketingSampler, OnTheFlyFeatures

from comparison.segments import NOISY_SHARE, SNR_DB, read_segments
from comparison.speech import BATCH_SAMPLES, BINS, RATE, read_lengths
from comparison.work import Batch, Read

# Its default of 10 pads 9%. This is about the most that leaves a full batch in each, at five hours.
BUCKETS = 100


class Features(torch.utils.data.Dataset):
    """`K2SpeechRecognitionDataset` without its checks and transcripts, which nobody else has."""

    def __init__(self, mix: CutMix | None = None) -> None:
        self._mix = mix
        fbank = Fbank(FbankConfig(num_filters=BINS, high_freq=0))  # 0 is up to half the rate.
        # A row at a time stays in the processor's cache, and is much faster than a batch at once.
        self._compute = OnTheFlyFeatures(fbank, use_batch_extract=False)

    def __getitem__(self, cuts: CutSet) -> Batch:
        return self._compute(self._mix(cuts) if self._mix else cuts)


@contextmanager
def speech(folder: Path, workers: int) -> Iterator[Read]:
    set_current_audio_backend("LibsndfileBackend")
    manifest = folder / "cuts.jsonl"
    if not manifest.exists():
        CutSet.from_manifests(RecordingSet.from_dir(folder, "*.wav")).to_file(manifest)
    yield _reader(manifest, len(read_lengths(folder)), Features(), workers)


@contextmanager
def segments(folder: Path, workers: int) -> Iterator[Read]:
    set_current_audio_backend("LibsndfileBackend")
    manifest, noise, records = folder / "cuts.jsonl", folder / "noise.jsonl", read_segments(folder)
    if not manifest.exists():
        recordings = {f"{each.id}.flac": each for each in RecordingSet.from_dir(folder, "*.flac")}
        CutSet.from_manifests(RecordingSet.from_dir(folder / "noise", "*.wav")).to_file(noise)
        CutSet.from_cuts(
            MonoCut(
                str(n), e["offset"], e["duration"], 0, recording=recordings[e["audio_filepath"]]
            )
            for n, e in enumerate(records)
        ).to_file(manifest)
    # It mixes in the workers, from noise cuts that are in memory. By default it would also fill the
    # padding with noise, which is more work than seqfeed does.
    mix = CutMix(
        CutSet.from_file(noise).to_eager(),
        snr=SNR_DB,
        p=NOISY_SHARE,
        pad_to_longest=False,
        preserve_id=True,
        seed="trng",  # A fixed seed would give every worker the same draws.
        random_mix_offset=True,
    )
    yield _reader(manifest, len(records), Features(mix), workers)


def _reader(manifest: Path, utterances: int, features: Features, workers: int) -> Read:
    sampler = DynamicBucketingSampler(
        CutSet.from_jsonl_lazy(manifest),
        max_duration=BATCH_SAMPLES / RATE,
        num_buckets=min(BUCKETS, utterances),
        shuffle=True,
    )
    loader = torch.utils.data.DataLoader(
        features, sampler=sampler, batch_size=None, num_workers=workers
    )

    def read(epochs: int) -> Iterator[Batch]:
        for epoch in range(epochs):
            sampler.set_epoch(epoch)
            yield from loader

    return read
