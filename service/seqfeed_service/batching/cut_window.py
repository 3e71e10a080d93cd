"""A window that is cut into batches. That takes only lengths, so every worker can cut all of it."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from seqfeed.bundle import Bundle, Tally, WindowReport
from seqfeed_service.batching.assemble import Assembler
from seqfeed_service.batching.handing_out import HandingOut
from seqfeed_service.batching.labels import label_fields
from seqfeed_service.batching.layout import lay_out
from seqfeed_service.batching.streamed import count_drops, stream_window, warnings_of
from seqfeed_service.batching.tally import tally_of
from seqfeed_service.plan.stream import Stream
from seqfeed_service.plan.window_plan import WindowPlan
from seqfeed_service.util.activity import activity
from seqfeed_service.util.arrays import Ints


class CutWindow:
    def __init__(self, stream: Stream, assembler: Assembler, plan: WindowPlan) -> None:
        self.plan, self.settings, self.assembler = plan, plan.settings, assembler
        self.prepared = prepared = assembler.prepared
        self.streamed = streamed = stream_window(prepared, stream.under(plan.steering), plan)
        self._assembled = assembled = assembler.assemble(plan, streamed)
        self.rows, self.fingerprint = assembled.rows, assembled.fingerprint
        self.layout, self._consumed = lay_out(prepared, assembled, plan)
        self.labels = label_fields(prepared, self.rows, [s.listed_in for s in streamed.values()])
        count_drops(prepared, streamed, drops := assembled.drops)
        self.report = WindowReport(
            warnings=[f"skipped {each}" for each in drops.bad.named] + self.layout.warnings,
            counted_warnings=drops.evaluation_warnings() if prepared.job.evaluate else [],
            drops=drops.listed(),
            keyed_warnings=[*warnings_of(prepared, streamed), *drops.warnings],
        )
        self.steps = len(self.layout) // self.settings.per_step
        self.step_tokens = {
            name: self._by_step(self.layout.totals(lengths))
            for name, lengths in self.rows.lengths.items()
            if prepared.is_output(name)
        }
        self._tallies: dict[int, Tally] = {}
        activity.tick()

    @cached_property
    def handing_out(self) -> HandingOut:
        return HandingOut(self.prepared, self._assembled, self.layout, self._consumed)

    def tally(self, world_size: int) -> Tally:
        if world_size not in self._tallies:
            counted = (list(self.step_tokens), self.plan.names, self.streamed)
            rounds = len(self.layout) // world_size
            self._tallies[world_size] = tally_of(self.handing_out, *counted, rounds, world_size)
        return self._tallies[world_size]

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
