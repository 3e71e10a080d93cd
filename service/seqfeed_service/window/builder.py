"""Builds any part of any window of one stream, and counts an epoch's steps."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from itertools import islice, pairwise
from typing import Any

import numpy as np

from seqfeed.cursor import Cursor
from seqfeed.errors import Error
from seqfeed_service.basics.activity import activity
from seqfeed_service.basics.arrays import Ints
from seqfeed_service.job.settings import Settings
from seqfeed_service.plan.position import Position
from seqfeed_service.plan.resume import resume
from seqfeed_service.plan.route import steps_of_part
from seqfeed_service.plan.slips import Built, Packed
from seqfeed_service.plan.stream import Stream
from seqfeed_service.window.assemble import Assembler
from seqfeed_service.window.labels import label_fields
from seqfeed_service.window.layout import lay_out
from seqfeed_service.window.pad import count_stored_labels, pad_batches
from seqfeed_service.window.parcels import Packer, empty_parcel
from seqfeed_service.window.site import Site

_SAMPLED_WINDOWS = 4


class CutWindow:
    """A window cut into batches, with each step's totals. No token has been touched for it."""

    def __init__(self, site: Site, assembler: Assembler, position: Position) -> None:
        self.rules = position.rules
        assembled = assembler.assemble(position.window)
        self.rows, self.digest = assembled.rows, assembled.digest
        self.layout, self._consumed = lay_out(site, assembled, position)
        self.labels = label_fields(site, self.rows)
        losses = assembled.losses
        # Every parcel of the window carries these.
        self.reports = {
            "warnings": [f"skipped {each}" for each in losses.bad.named] + self.layout.warnings,
            "counted_warnings": losses.evaluation_warnings() if site.job.evaluate else [],
            "losses": losses.listed(),
        }
        self.steps = len(self.layout) // self.rules.per_step
        self.step_tokens = {
            name: self._by_step(self.layout.totals(lengths))
            for name, lengths in self.rows.lengths.items()
            if site.is_output(name)
        }
        activity.tick()

    @cached_property
    def _examples(self) -> tuple[Ints, int]:
        """In each batch, and in all that earlier cuts handed out. Each segment counts as one."""
        if self.rows.segments is None:
            return self.layout.sizes * ~self.layout.filler, int(self._consumed.sum())
        counts = np.diff(self.rows.segments.offsets)
        return self.layout.totals(counts), int(counts[self._consumed].sum())

    def totals(self, batches: Ints, world_size: int) -> dict[str, Any]:
        steps, (examples, earlier) = batches // self.rules.per_step, self._examples
        round_ends = batches - batches % world_size + world_size - 1
        return {
            "filler": self.layout.filler[batches],
            "seen": examples.cumsum()[round_ends] + earlier,
            "step_examples": self._by_step(examples)[steps],
            "step_tokens": {name: tokens[steps] for name, tokens in self.step_tokens.items()},
        }

    def _by_step(self, by_batch: Ints) -> Ints:
        by_step: Ints = by_batch.reshape(-1, self.rules.per_step).sum(axis=1)
        return by_step


class Builder:
    def __init__(self, site: Site, settings: Settings) -> None:
        self.stream = Stream(site.job, site.catalog, settings)
        self._site = site
        self._assembler = Assembler(site, settings)
        # A window's parts, and its builds for late ranks, come close together.
        self._cut = lru_cache(maxsize=2)(self._cut_anew)

    def build(
        self, window: bytes, part: int, parts: int, world_size: int, ranks: Sequence[int]
    ) -> Built:
        """Batch n of the window goes to rank n % world_size."""
        site = self._site
        site.store.check_files()
        cut = self._cut(window)
        steps = steps_of_part(cut.steps, part, parts)
        first, stop = (
            step * cut.rules.per_step // world_size for step in (steps.start, steps.stop)
        )
        if first == stop:
            nothing = [Packed(first, stop, empty_parcel(cut.reports))]
            return Built(len(cut.layout), cut.digest, dict.fromkeys(ranks, nothing))

        def batches_of(some: Sequence[int]) -> Ints:
            return np.add.outer(some, np.arange(first, stop) * world_size).reshape(-1)

        # A step's labels are counted over all ranks, and a row transform may be what makes them.
        late_labels = cut.labels if site.has_own_row_stage else []
        built_ranks = list(range(world_size) if late_labels else ranks)
        batches, rules = batches_of(built_ranks), cut.rules
        own = cut.layout.batches(batches)
        padded = pad_batches(site, cut.rows, own, rules.pad_multiple, late_labels)
        label_counts, everyones = padded.label_counts, batches_of(range(world_size))
        if cut.labels and not late_labels:
            label_counts = count_stored_labels(cut.rows, cut.layout.batches(everyones), cut.labels)
        totals = cut.totals(batches, world_size)
        totals["step_labels"] = {
            name: _step_totals(counts, everyones // rules.per_step, batches // rules.per_step)
            for name, counts in label_counts.items()
        }
        common = {
            "fields": list(filter(site.is_output, site.catalog.fields)),
            "source_names": list(site.job.sources),
            "uncounted": [name for name in padded.ignoring if name not in label_counts],
        }
        packer, parcels = Packer(padded, totals, common | cut.reports), {}
        for rank in ranks:
            base = built_ranks.index(rank) * (stop - first)
            edges = packer.divide(base, base + stop - first)
            shift = first - base
            parcels[rank] = [
                Packed(a + shift, b + shift, packer.pack(a, b), packer.examples(a, b))
                for a, b in pairwise(edges)
            ]
        return Built(len(cut.layout), cut.digest, parcels)

    def answer(self, question: str, cursor: Cursor) -> dict[str, Any]:
        """The steps of the cursor's epoch, and their mean tokens: counted, or else estimated."""
        if question not in ("count", "estimate"):
            raise Error(f"this service cannot answer {question!r}; upgrade it")
        start = resume(self.stream, cursor.at_start_of(cursor.epoch), 1, allow_changes=False)
        windows = self.stream.epoch_from(first := start.position)
        whole = None  # The epoch's examples, if only some of its windows are cut.
        past_few = islice(self.stream.epoch_from(first), _SAMPLED_WINDOWS, None)
        if question == "estimate" and next(past_few, None):
            windows = self.stream.spread(first, _SAMPLED_WINDOWS)
            whole = sum(first.ends) - sum(first.start.places)
        steps, seen, tokens = 0, 0, dict[str, int]()
        for position in windows:
            cut = CutWindow(self._site, self._assembler, position)
            steps += cut.steps
            seen += sum(lane.size for lane in position.window.lanes)
            tokens |= {n: tokens.get(n, 0) + int(own.sum()) for n, own in cut.step_tokens.items()}
        return {
            "steps": steps if whole is None else round(steps * whole / max(seen, 1)),
            "tokens": {name: total / max(steps, 1) for name, total in tokens.items()},
        }

    def _cut_anew(self, window: bytes) -> CutWindow:
        return CutWindow(self._site, self._assembler, Position.unpack(window))


def _step_totals(counts: Ints, their_steps: Ints, wanted_steps: Ints) -> Ints:
    return np.bincount(their_steps, counts).astype(np.int64).take(wanted_steps)
