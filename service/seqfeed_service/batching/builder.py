"""Builds any part of any window of one stream, and counts an epoch's steps.

A window is cut from lengths alone, so every worker can cut all of it cheaply. Only the batches of
the part and the ranks that were asked for are then fetched and padded.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from itertools import islice
from typing import TypeVar

import numpy as np

from seqfeed.bundle import Bundle
from seqfeed.errors import Error, JobError
from seqfeed.net.protocol import StepCount
from seqfeed.state import Position
from seqfeed_service.batching.assemble import Assembler
from seqfeed_service.batching.bundles import encoded_bundles
from seqfeed_service.batching.cut_window import CutWindow
from seqfeed_service.batching.labels import count_stored_labels
from seqfeed_service.batching.leaving import carrying
from seqfeed_service.batching.pad import pad_batches
from seqfeed_service.batching.prepared_job import PreparedJob
from seqfeed_service.job.settings import StreamSettings
from seqfeed_service.plan.resume import resume
from seqfeed_service.plan.route import steps_of_part
from seqfeed_service.plan.stream import Stream
from seqfeed_service.plan.streaming import open_stream
from seqfeed_service.plan.window_plan import WindowPlan
from seqfeed_service.protocol.tasks import BuiltPart, EncodedBundle
from seqfeed_service.streaming.ledger import BlockKey, Ledger
from seqfeed_service.streaming.series import BlockFacts, Slot
from seqfeed_service.util.retries import with_retries

ResultT = TypeVar("ResultT")
_SAMPLED_WINDOWS = 4


class Builder:
    def __init__(self, prepared: PreparedJob, settings: StreamSettings) -> None:
        self.stream = open_stream(
            prepared.job, prepared.catalog, settings, Ledger(prepared.catalog)
        )
        self.prepared = prepared
        self._settings = settings
        self._assembler = lru_cache(maxsize=1)(self._make_assembler)
        # A window's parts, and its builds for late ranks, come close together.
        self.cut = lru_cache(maxsize=2)(lambda plan: self._cut_anew(WindowPlan.unpack(plan)))

    def build(
        self,
        plan: bytes,
        part: int,
        parts: int,
        world_size: int,
        ranks: Sequence[int],
        counts_only: bool = False,
    ) -> BuiltPart:
        """Build a part for `ranks`. With `counts_only`, its bundles hold no rows.

        Batch n goes to rank `n % world_size`, in round `n // world_size`.
        """
        self.prepared.dataset.check_files()
        cut = self.cut(plan)
        carry = carrying(cut).pack() if self.prepared.job.full_steps and part + 1 == parts else b""
        built = partial(BuiltPart, len(cut.layout), cut.fingerprint, carrying=carry)
        steps, per_step = steps_of_part(cut.steps, part, parts), cut.settings.per_step
        rounds = range(steps.start * per_step // world_size, steps.stop * per_step // world_size)
        if not rounds or counts_only:
            bundle = Bundle(report=cut.report, source_names=cut.plan.names)
            if rounds:
                bundle = cut.with_totals(bundle, np.array(rounds) * world_size, world_size)
                bundle = replace(bundle, tally=cut.tally(world_size).of_rounds(rounds))
            counts = EncodedBundle(rounds.start, rounds.stop, bundle.encode())
            return built({rank: [counts] for rank in ranks})
        # A step's labels are counted over all ranks, and a row transform may be what makes them.
        needs_all = cut.labels and self.prepared.has_own_row_stage
        built_ranks = list(range(world_size) if needs_all else ranks)
        whole = self._bundle(cut, rounds, world_size, built_ranks)
        firsts = {rank: built_ranks.index(rank) * len(rounds) for rank in ranks}
        return built(encoded_bundles(whole, firsts, rounds, cut.tally(world_size)))

    def count(self, question: str, position: Position) -> StepCount:
        """Count or estimate the steps of the position's epoch, and their mean tokens."""
        if question not in ("count", "estimate"):
            raise Error(f"this service cannot answer {question!r}; upgrade it")
        stream, start = self.stream, position.at_start_of(position.epoch)
        if stream.series and question == "count":
            raise JobError(
                f"count_steps() needs the whole source, but sources.{stream.job.streaming[0]}."
                "streaming is true; use estimate_steps(), or train for a set number of max_steps"
            )
        first = self.planned(lambda: resume(stream, start, 1, allow_changes=False)).plan
        stream = stream.under(first.steering)
        plans, examples = (
            self._first_few(stream, first) if stream.series else _all_over(stream, first, question)
        )
        steps, seen, tokens = 0, 0, dict[str, int]()
        for plan in plans:
            cut = self._cut_anew(plan)
            steps += cut.steps
            seen += plan.window.size
            tokens |= {n: tokens.get(n, 0) + int(own.sum()) for n, own in cut.step_tokens.items()}
        means = {name: total / max(steps, 1) for name, total in tokens.items()}
        if examples is not None:
            steps = round(steps * examples / max(seen, 1))
        return StepCount(steps, means, stream.is_endless)

    def planned(self, plan: Callable[[], ResultT]) -> ResultT:
        """Call `plan`, and read here whatever it needs to know of the streaming sources."""
        sources = self.prepared.dataset.streaming

        def read(key: BlockKey) -> BlockFacts:
            return with_retries(lambda: sources[key.source].read(Slot(key.unit, key.block)))

        return self.stream.ledger.complete(plan, read)

    def _first_few(
        self, stream: Stream, plan: WindowPlan
    ) -> tuple[Iterable[WindowPlan], int | None]:
        """Do as `_all_over` does, for a stream whose windows have to be planned in turn."""
        plans: list[WindowPlan] = []
        while not plan.ends_epoch and len(plans) < _SAMPLED_WINDOWS:
            plans.append(plan := self.planned(partial(stream.after, plan)))
        if plan.ends_epoch:
            return plans, None
        if not stream.is_one_pass:
            return plans, stream.mix.longest_epoch
        (source,) = self.prepared.dataset.streaming.values()
        return plans, max(source.estimated_examples, plan.next_window_at)

    def _cut_anew(self, plan: WindowPlan) -> CutWindow:
        assembler = self._assembler(plan.steering.phase, plan.window.pack_length)
        return CutWindow(self.stream, assembler, plan)

    def _make_assembler(self, phase: str | None, pack_length: int | None) -> Assembler:
        return Assembler(self.prepared.in_phase(phase, pack_length), self._settings)

    def _bundle(self, cut: CutWindow, rounds: range, world_size: int, ranks: list[int]) -> Bundle:
        """Return the batches of these rounds, rank after rank."""
        prepared, per_step = cut.prepared, cut.settings.per_step
        firsts = np.arange(rounds.start, rounds.stop) * world_size
        batches = np.add.outer(ranks, firsts).reshape(-1)
        everyones = np.add.outer(np.arange(world_size), firsts).reshape(-1)
        made_labels = cut.labels if prepared.has_own_row_stage else []
        bundle, label_counts = pad_batches(
            prepared, cut.rows, cut.layout.batches(batches), cut.settings.pad_multiple, made_labels
        )
        if cut.labels and not made_labels:
            layout = cut.layout.batches(everyones)
            label_counts = count_stored_labels(prepared, cut.rows, layout, cut.labels)
        step_labels = {
            name: np.bincount(everyones // per_step, counts).astype(np.int64)[batches // per_step]
            for name, counts in label_counts.items()
        }
        return cut.with_totals(replace(bundle, step_labels=step_labels), batches, world_size)


def _all_over(
    stream: Stream, first: WindowPlan, question: str
) -> tuple[Iterable[WindowPlan], int | None]:
    """Return the windows to measure and, unless those are all, the epoch's examples."""
    past_few = islice(stream.rest_of_epoch(first), _SAMPLED_WINDOWS, None)
    if question == "estimate" and next(past_few, None):
        examples = sum(first.end_offsets) - sum(first.epoch_start.offsets)
        return stream.sample(first, _SAMPLED_WINDOWS), examples
    return stream.rest_of_epoch(first), None
