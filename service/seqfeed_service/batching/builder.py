"""Builds any part of any window of one stream, and counts an epoch's steps.

A window is cut from lengths alone, so every worker can cut all of it cheaply. Only the batches of
the part and the ranks that were asked for are then fetched and padded.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import islice

import numpy as np

from seqfeed.bundle import Bundle, WindowReport
from seqfeed.errors import Error
from seqfeed.net.protocol import StepCount
from seqfeed.state import Position
from seqfeed_service.batching.assemble import Assembler
from seqfeed_service.batching.bundles import encoded_bundles
from seqfeed_service.batching.labels import count_stored_labels, label_fields
from seqfeed_service.batching.layout import lay_out
from seqfeed_service.batching.pad import pad_batches
from seqfeed_service.batching.prepared_job import PreparedJob
from seqfeed_service.job.settings import StreamSettings
from seqfeed_service.plan.resume import resume
from seqfeed_service.plan.route import steps_of_part
from seqfeed_service.plan.stream import Stream
from seqfeed_service.plan.window_plan import WindowPlan
from seqfeed_service.protocol.tasks import BuiltPart, EncodedBundle
from seqfeed_service.util.activity import activity
from seqfeed_service.util.arrays import Ints

_SAMPLED_WINDOWS = 4


class CutWindow:
    """A window that is cut into batches, with each step's totals. No token was touched for it."""

    def __init__(self, prepared: PreparedJob, assembler: Assembler, plan: WindowPlan) -> None:
        self.settings = plan.settings
        assembled = assembler.assemble(plan.window)
        self.rows, self.fingerprint = assembled.rows, assembled.fingerprint
        self.layout, self._consumed = lay_out(prepared, assembled, plan)
        self.labels = label_fields(prepared, self.rows)
        drops = assembled.drops
        self.report = WindowReport(
            warnings=[f"skipped {each}" for each in drops.bad.named] + self.layout.warnings,
            counted_warnings=drops.evaluation_warnings() if prepared.job.evaluate else [],
            drops=drops.listed(),
        )
        self.steps = len(self.layout) // self.settings.per_step
        self.step_tokens = {
            name: self._by_step(self.layout.totals(lengths))
            for name, lengths in self.rows.lengths.items()
            if prepared.is_output(name)
        }
        activity.tick()

    def with_totals(self, bundle: Bundle, batches: Ints, world_size: int) -> Bundle:
        """Add what only the whole window can tell of the bundle, which holds these batches."""
        steps, (examples, earlier) = batches // self.settings.per_step, self._examples
        round_ends = batches - batches % world_size + world_size - 1
        return replace(
            bundle,
            seen=examples.cumsum()[round_ends] + earlier,
            step_examples=self._by_step(examples)[steps],
            step_tokens={name: tokens[steps] for name, tokens in self.step_tokens.items()},
            report=self.report,
        )

    @cached_property
    def _examples(self) -> tuple[Ints, int]:
        """The number of segments in each batch, and in all that earlier cuts handed out."""
        if self.rows.segments is None:
            return self.layout.sizes * ~self.layout.filler, int(self._consumed.sum())
        counts = np.diff(self.rows.segments.offsets)
        return self.layout.totals(counts), int(counts[self._consumed].sum())

    def _by_step(self, by_batch: Ints) -> Ints:
        by_step: Ints = by_batch.reshape(-1, self.settings.per_step).sum(axis=1)
        return by_step


class Builder:
    def __init__(self, prepared: PreparedJob, settings: StreamSettings) -> None:
        self.stream = Stream(prepared.job, prepared.catalog, settings)
        self._prepared = prepared
        self._assembler = Assembler(prepared, settings)
        # A window's parts, and its builds for late ranks, come close together.
        self._cut = lru_cache(maxsize=2)(self._cut_anew)

    def build(
        self, plan: bytes, part: int, parts: int, world_size: int, ranks: Sequence[int]
    ) -> BuiltPart:
        """Build a part for `ranks`.

        Batch n goes to rank `n % world_size`, in round `n // world_size`.
        """
        self._prepared.dataset.check_files()
        cut = self._cut(plan)
        steps, per_step = steps_of_part(cut.steps, part, parts), cut.settings.per_step
        rounds = range(steps.start * per_step // world_size, steps.stop * per_step // world_size)
        if not rounds:
            nothing = EncodedBundle(rounds.start, rounds.stop, Bundle(report=cut.report).encode())
            return BuiltPart(len(cut.layout), cut.fingerprint, {rank: [nothing] for rank in ranks})
        # A step's labels are counted over all ranks, and a row transform may be what makes them.
        needs_all = cut.labels and self._prepared.has_own_row_stage
        built_ranks = list(range(world_size) if needs_all else ranks)
        whole = self._bundle(cut, rounds, world_size, built_ranks)
        firsts = {rank: built_ranks.index(rank) * len(rounds) for rank in ranks}
        return BuiltPart(len(cut.layout), cut.fingerprint, encoded_bundles(whole, firsts, rounds))

    def answer(self, question: str, position: Position) -> StepCount:
        """Count or estimate the steps of the position's epoch, and their mean tokens."""
        if question not in ("count", "estimate"):
            raise Error(f"this service cannot answer {question!r}; upgrade it")
        stream = self.stream
        first = resume(stream, position.at_start_of(position.epoch), 1, allow_changes=False).plan
        past_few = islice(stream.rest_of_epoch(first), _SAMPLED_WINDOWS, None)
        is_sampled = question == "estimate" and next(past_few, None)
        plans = (
            stream.sample(first, _SAMPLED_WINDOWS) if is_sampled else stream.rest_of_epoch(first)
        )
        steps, seen, tokens = 0, 0, dict[str, int]()
        for plan in plans:
            cut = CutWindow(self._prepared, self._assembler, plan)
            steps += cut.steps
            seen += plan.window.size
            tokens |= {n: tokens.get(n, 0) + int(own.sum()) for n, own in cut.step_tokens.items()}
        means = {name: total / max(steps, 1) for name, total in tokens.items()}
        if is_sampled:
            examples = sum(first.end_offsets) - sum(first.epoch_start.offsets)
            steps = round(steps * examples / max(seen, 1))
        return StepCount(steps, means)

    def _cut_anew(self, plan: bytes) -> CutWindow:
        return CutWindow(self._prepared, self._assembler, WindowPlan.unpack(plan))

    def _bundle(self, cut: CutWindow, rounds: range, world_size: int, ranks: list[int]) -> Bundle:
        """Return the batches of these rounds, rank after rank."""
        prepared, per_step = self._prepared, cut.settings.per_step
        firsts = np.arange(rounds.start, rounds.stop) * world_size
        batches = np.add.outer(ranks, firsts).reshape(-1)
        everyones = np.add.outer(np.arange(world_size), firsts).reshape(-1)
        made_labels = cut.labels if prepared.has_own_row_stage else []
        bundle, label_counts = pad_batches(
            prepared, cut.rows, cut.layout.batches(batches), cut.settings.pad_multiple, made_labels
        )
        if cut.labels and not made_labels:
            label_counts = count_stored_labels(cut.rows, cut.layout.batches(everyones), cut.labels)
        step_labels = {
            name: np.bincount(everyones // per_step, counts).astype(np.int64)[batches // per_step]
            for name, counts in label_counts.items()
        }
        return cut.with_totals(replace(bundle, step_labels=step_labels), batches, world_size)
