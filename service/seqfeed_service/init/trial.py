"""Runs a draft in this process, as a trainer would, on all of a small source or a part of a large.

A large source is made to stream from a few of its shards, so it costs the same whatever its size.
"""

import warnings
from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from seqfeed.errors import JobError
from seqfeed.loader import Loader
from seqfeed.net.protocol import ReaderSpec
from seqfeed_service.batching.prepared_job import PreparedJob
from seqfeed_service.init.draft import Draft, Line
from seqfeed_service.launch.in_process import InProcessFeed
from seqfeed_service.util.arrays import Ints

SHARDS_TRIED = 4
_BATCHES = 2
_WINDOW = 64


@dataclass
class Outcome:
    is_whole: bool  # Whether every record was read.
    records: int = 0
    kept: int = 0
    dropped: Counter[str] = field(default_factory=Counter)
    cropped: int = 0
    lengths: dict[str, Ints] = field(default_factory=dict)  # These are before any packing.
    rates: set[int] = field(default_factory=set)
    shapes: dict[str, list[int]] = field(default_factory=dict)  # These are the first batch's.
    warnings: list[str] = field(default_factory=list)


class Trial:
    def __init__(self, scratch: Path, samples: dict[str, Any]) -> None:
        """`samples` has, for each large source, a value for `files` with a few of its shards."""
        self._job, self._cache = scratch / "job.toml", scratch / "cache"
        self._samples = samples

    def run(self, draft: Draft, *, takes_batches: bool = False) -> Outcome:
        """Prepare the draft, which shows its lengths. It needs no `batch` table for that."""
        self._job.write_text(self._bounded(draft).as_toml().text, "utf-8")
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                feed = InProcessFeed(self._job, self._cache, ReaderSpec(None, 0, 1, None, None), "")
            except JobError as refusal:
                raise JobError(str(refusal).replace(f"{self._job}: ", "")) from None
            with Loader(feed, 0, 1) as loader:
                assert feed.executor.prepared
                outcome = self._measured(feed.executor.prepared)
                for batch in list(islice(loader, _BATCHES * takes_batches))[:1]:
                    outcome.shapes = {name: _shape(batch[name]) for name in batch}
        told = [str(each.message) for each in caught if each.category is UserWarning]
        outcome.warnings = list(dict.fromkeys(told))
        return outcome

    def _bounded(self, draft: Draft) -> Draft:
        sources, batch = dict(draft.sources), draft.batch or {"max_rows": Line(1)}
        for name, files in self._samples.items():
            streamed = {"streaming": Line(True), "interleave": Line(SHARDS_TRIED)}
            sources[name] = sources[name] | streamed | {"files": Line(files)}
        if self._samples:
            batch = batch | {"window": Line(_WINDOW)}
            if len(sources) > 1:
                sources = {name: {"weight": Line(1)} | own for name, own in sources.items()}
        return replace(draft, sources=sources, batch=batch)

    def _measured(self, prepared: PreparedJob) -> Outcome:
        outcome = Outcome(is_whole=not self._samples)
        for source in prepared.sources:
            facts = prepared.catalog.sources[source.config.name]
            outcome.records += facts.records
            outcome.kept += facts.kept
            outcome.dropped.update(facts.dropped)
            outcome.cropped += max(facts.cropped.values(), default=0)
            outcome.rates.update(rate for own in source.types.values() for rate in own.rates)
            if not (facts.kept and source.index.sequences):
                continue
            lengths = source.index.extents(np.arange(facts.kept))[:, :, 1].astype(np.int64)
            for name, own in zip(source.index.sequences, lengths.T, strict=True):
                if name not in prepared.loss_masks:
                    outcome.lengths[name] = np.append(outcome.lengths.get(name, own[:0]), own)
        return outcome


def _shape(value: Any) -> list[int]:
    return list(value.shape) if isinstance(value, np.ndarray) else [len(value)]
