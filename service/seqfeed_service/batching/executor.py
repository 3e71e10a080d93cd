"""All that a worker does for one job. The in-process feed calls the very same methods.

Each call is tried again if storage fails, or if a cache entry that it read turns out to have been
damaged. So what a call returns never rests on bad bytes.
"""

from collections.abc import Callable, Sequence
from contextlib import closing
from functools import lru_cache, partial
from typing import TypeVar

from seqfeed.errors import DataError, JobError, Unavailable
from seqfeed.net.protocol import Change, Changed, ReaderSpec, StepCount
from seqfeed.state import Position
from seqfeed_service.batching.builder import Builder
from seqfeed_service.batching.dataset import Dataset
from seqfeed_service.batching.prepared_job import PreparedJob, WindowFunctions
from seqfeed_service.batching.removed_sources import (
    cannot_remove,
    note_sources,
    removed_from,
    with_sources_back,
)
from seqfeed_service.batching.steer import steer
from seqfeed_service.cache.cache import Cache
from seqfeed_service.job.resolve import ResolvedJob
from seqfeed_service.job.settings import stream_settings
from seqfeed_service.plan.window_plan import WindowPlan
from seqfeed_service.prepare.catalog import Catalog
from seqfeed_service.prepare.preparer import Preparer, Progress
from seqfeed_service.protocol.tasks import BuiltPart
from seqfeed_service.streaming.ledger import BlockKey
from seqfeed_service.streaming.series import BlockFacts, Slot
from seqfeed_service.util.retries import with_retries

ResultT = TypeVar("ResultT")


class JobExecutor:
    def __init__(self, resolved: ResolvedJob, cache: Cache) -> None:
        """Load every tokenizer and function, so that a mistake shows before the long work."""
        self._resolved = resolved
        self._dataset = with_retries(lambda: Dataset(cache, resolved))
        self._functions = with_retries(lambda: WindowFunctions(resolved, cache))
        self._preparer: Preparer | None = None
        self.prepared: PreparedJob | None = None
        self.builder = lru_cache(maxsize=8)(self._make_builder)

    def prepare_some(self) -> Progress | Catalog:
        """Do the next few seconds' worth of preparing. Once all is done, return the catalog."""
        if not self.prepared:
            if isinstance(result := self._surely(self._prepare_step), Progress):
                return result
            self.prepared = result
        return self.prepared.catalog

    def dividable(self, division: str) -> dict[str, list[int]] | None:
        """Return the sizes of the units, by source, whose blocks this worker offers to share.

        Return None if it had better prepare by itself. `PrepareTask` explains `division`.
        """
        dataset = self._dataset
        sources = dataset.sources if division == "required" else dataset.prepared
        if division == "required" or (division == "offered" and sources and dataset.cache.shared):
            for source in dataset.prepared:
                self._surely(source.units[0].check_first_records)
            return {source.config.name: source.unit_sizes() for source in sources}
        return None

    def share(self, key: BlockKey) -> BlockFacts:
        source = self._dataset.by_name[key.source]
        shared = self._surely(lambda: source.share(key.unit, key.block))
        if (cache := self._dataset.cache.shared) and (fault := cache.write_fault):
            raise Unavailable(fault)
        return BlockFacts(is_last=shared.is_last, share_read=shared.share_read)

    def read(self, key: BlockKey) -> BlockFacts:
        source = self._dataset.streaming[key.source]
        return self._surely(lambda: source.read(Slot(key.unit, key.block)))

    def build(
        self,
        spec: ReaderSpec,
        plan: bytes,
        part: int,
        parts: int,
        ranks: Sequence[int],
        counts_only: bool = False,
    ) -> BuiltPart:
        builder = partial(self.builder, spec.order, spec.per_step)
        asked = (plan, part, parts, spec.world_size, ranks, counts_only)
        return self._surely(lambda: builder().build(*asked))

    def answer(
        self, spec: ReaderSpec, question: str, position: Position, argument: bytes = b""
    ) -> StepCount | Changed:
        builder = partial(self.builder, spec.order, spec.per_step)
        if question != "change":
            return self._surely(lambda: builder().count(question, position))
        change, first = Change.unpack(argument), Changed(position.pack(), False, [])
        if change.adopts_job and position.plan:
            first = self._left_with_removed_sources(spec, position) or first
        position = Position.unpack(first.position)
        then = self._surely(lambda: steer(builder(), position, change))
        return Changed(
            then.position,
            first.starts_new_step or then.starts_new_step,
            first.warnings + then.warnings,
            [*first.grown, *then.grown],
        )

    def close(self) -> None:
        self._stop_preparing()
        self._dataset.close()

    def _left_with_removed_sources(self, spec: ReaderSpec, position: Position) -> Changed | None:
        """Leave the position's window, if that takes sources which this job no longer has."""
        saved, cache = WindowPlan.unpack(position.plan), self._dataset.cache
        if not (removed := removed_from(saved, position, self._resolved)):
            return None
        # The weights that were set would not fit the other job's mix, so they wait meanwhile.
        unweighted = saved.steering.model_copy(update={"weights": {}})
        position = position._replace(plan=saved.model_copy(update={"steering": unweighted}).pack())
        try:
            resolved = with_sources_back(cache, self._resolved, saved, removed)
            with closing(JobExecutor(resolved, cache)) as other:
                while isinstance(other.prepare_some(), Progress):
                    pass
                found = other.builder(spec.order, spec.per_step).stream.fingerprints.sources
                if any(s not in found for s in saved.fingerprints.sources if s.name in removed):
                    raise cannot_remove(removed, "its files, fields or functions have changed")
                changed = other.answer(spec, "change", position, Change(adopts_job=True).pack())
        except (JobError, DataError) as fault:
            raise cannot_remove(removed, f"that failed ({fault})") from None
        assert isinstance(changed, Changed)
        left = Position.unpack(changed.position)
        plan = WindowPlan.unpack(left.plan)
        steering = plan.steering.model_copy(update={"weights": saved.steering.weights})
        left = left._replace(plan=plan.model_copy(update={"steering": steering}).pack())
        return changed._replace(position=left.pack())

    def _surely(self, work: Callable[[], ResultT]) -> ResultT:
        return with_retries(lambda: self._dataset.guard.run(work, self._forget))

    def _forget(self) -> None:
        self.builder.cache_clear()  # Builders remember windows and arrangements.
        self._dataset.forget_entries()

    def _prepare_step(self) -> Progress | PreparedJob:
        try:
            self._preparer = self._preparer or Preparer(self._dataset.cache, self._dataset.prepared)
            if progress := self._preparer.step():
                return progress
        except BaseException:
            self._stop_preparing()
            raise
        if source := next((s for s in self._dataset.streaming.values() if not s.has_sample), None):
            source.take_sample()
            return self._preparer.progress()
        self._stop_preparing()
        return PreparedJob(self._resolved, self._dataset, self._functions)

    def _stop_preparing(self) -> None:
        preparer, self._preparer = self._preparer, None
        if preparer:
            preparer.close()

    def _make_builder(self, order: str | None, per_step: int) -> Builder:
        assert self.prepared
        spec = ReaderSpec(None, 0, 1, per_step, order)
        builder = Builder(self.prepared, stream_settings(self.prepared.job, spec))
        note_sources(self._dataset.cache, self._resolved, builder.stream.fingerprints)
        return builder
