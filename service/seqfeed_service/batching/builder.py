"""Builds any part of any window of one stream, and counts an epoch's steps.

A window is cut from lengths alone, so every worker can cut all of it cheaply. Only the batches of
the part and the ranks that were asked for are then fetched and padded.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from itertools import islice
from typing import TypeVar

import numpy as np

from seqfeed.bundle import Bundle, WindowReport
from seqfeed.errors import Error, JobError
from seqfeed.net.protocol import StepCount
from seqfeed.state import Position
from seqfeed_service.batching.assemble import Assembler
from seqfeed_service.batching.bundles import encoded_bundles
from seqfeed_service.batching.labels import count_stored_labels, label_fields
from seqfeed_service.batching.layout import lay_out
from seqfeed_service.batching.pad import pad_batches
from seqfeed_service.batching.prepared_job import PreparedJob
from seqfeed_service.batching.streamed import count_drops, stream_window, warnings_of
from seqfeed_service.job.settings import StreamSettings
from seqfeed_service.plan.resume import resume
from seqfeed_service.plan.route import steps_of_part
from seqfeed_service.plan.stream import Stream
from seqfeed_service.plan.streaming import open_stream
from seqfeed_service.plan.window_plan import WindowPlan
from seqfeed_service.protocol.tasks import BuiltPart, EncodedBundle
from seqfeed_service.streaming.ledger import BlockKey, Ledger
from seqfeed_service.streaming.series import BlockFacts, Slot
from seqfeed_service.util.activity import activity
from seqfeed_service.util.arrays import Ints
from seqfeed_service.util.retries import with_retries

ResultT = TypeVar("ResultT")
_SAMPLED_WINDOWS = 4


class CutWindow:
    """A window that is cut into batches, with each step's totals. No token was touched for it."""

    def __init__(
        self, prepared: PreparedJob, stream: Stream, assembler: Assembler, plan: WindowPlan
    ) -> None:
        self.settings = plan.settings
        streamed = stream_window(prepared, stream, plan)
        assembled = assembler.assemble(plan.window, streamed)
        self.rows, self.fingerprint = assembled.rows, assembled.fingerprint
        self.layout, self._consumed = lay_out(prepared, assembled, plan)
        self.labels = label_fields(prepared, self.rows, [s.listed_in for s in streamed.values()])
        count_drops(prepared, streamed, drops := assembled.drops)
        self.report = WindowReport(
            warnings=[f"skipped {each}" for each in drops.bad.named] + self.layout.warnings,
            counted_warnings=drops.evaluation_warnings() if prepared.job.evaluate else [],
            drops=drops.listed(),
            keyed_warnings=list(warnings_of(prepared, streamed)),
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
        self.stream = open_stream(
            prepared.job, prepared.catalog, settings, Ledger(prepared.catalog)
        )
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
        stream, start = self.stream, position.at_start_of(position.epoch)
        if stream.series and question == "count":
            raise JobError(
                f"count_steps() needs the whole source, but sources.{stream.job.streaming[0]}."
                "streaming is true; use estimate_steps(), or train for a set number of max_steps"
            )
        first = self.planned(lambda: resume(stream, start, 1, allow_changes=False)).plan
        plans, examples = (
            self._first_few(first) if stream.series else self._all_over(first, question)
        )
        steps, seen, tokens = 0, 0, dict[str, int]()
        for plan in plans:
            cut = CutWindow(self._prepared, stream, self._assembler, plan)
            steps += cut.steps
            seen += plan.window.size
            tokens |= {n: tokens.get(n, 0) + int(own.sum()) for n, own in cut.step_tokens.items()}
        means = {name: total / max(steps, 1) for name, total in tokens.items()}
        if examples is not None:
            steps = round(steps * examples / max(seen, 1))
        return StepCount(steps, means, stream.is_endless)

    def planned(self, plan: Callable[[], ResultT]) -> ResultT:
        """Call `plan`, and read here whatever it needs to know of the streaming sources."""
        sources = self._prepared.dataset.streaming

        def read(key: BlockKey) -> BlockFacts:
            return with_retries(lambda: sources[key.source].read(Slot(key.unit, key.block)))

        return self.stream.ledger.complete(plan, read)

    # These two return the windows to measure and, unless those are all, the epoch's examples.

    def _all_over(
        self, first: WindowPlan, question: str
    ) -> tuple[Iterable[WindowPlan], int | None]:
        stream = self.stream
        past_few = islice(stream.rest_of_epoch(first), _SAMPLED_WINDOWS, None)
        if question == "estimate" and next(past_few, None):
            examples = sum(first.end_offsets) - sum(first.epoch_start.offsets)
            return stream.sample(first, _SAMPLED_WINDOWS), examples
        return stream.rest_of_epoch(first), None

    def _first_few(self, plan: WindowPlan) -> tuple[Iterable[WindowPlan], int | None]:
        plans: list[WindowPlan] = []
        while not plan.ends_epoch and len(plans) < _SAMPLED_WINDOWS:
            plans.append(plan := self.planned(partial(self.stream.after, plan)))
        if plan.ends_epoch:
            return plans, None
        if not self.stream.is_one_pass:
            return plans, self.stream.mix.longest_epoch
        (source,) = self._prepared.dataset.streaming.values()
        return plans, max(source.estimated_examples, plan.next_window_at)

    def _cut_anew(self, plan: bytes) -> CutWindow:
        return CutWindow(self._prepared, self.stream, self._assembler, WindowPlan.unpack(plan))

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
