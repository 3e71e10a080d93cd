"""A job on one worker, once it is prepared: all that building a window looks things up in."""

import copy
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from seqfeed_service.batching.dataset import Dataset
from seqfeed_service.batching.rows import Rows
from seqfeed_service.cache.cache import Cache
from seqfeed_service.job.built_ins import TRANSFORMS, built_in_transform
from seqfeed_service.job.resolve import ResolvedJob
from seqfeed_service.job.schema import Transform
from seqfeed_service.prepare.catalog import Catalog
from seqfeed_service.prepare.inference import infer_fields
from seqfeed_service.transforms.functions import Subjects, UserFunction
from seqfeed_service.util.arrays import Ints, groups


class WindowFunctions:
    """The functions that run while a window is built. They are imported before the long work."""

    def __init__(self, resolved: ResolvedJob, cache: Cache) -> None:
        job, folders = resolved.job, resolved.folders
        self.transforms: list[UserFunction] = []
        for each, files in zip(job.transform, resolved.arg_files, strict=True):
            args = dict(each.args)
            if (built_in := built_in_transform(each.call)) and (open_files := built_in.open_files):
                args |= {key: open_files(own, cache, resolved.run) for key, own in files.items()}
            self.transforms.append(UserFunction(each.call, folders, args))
        joiners = {job.concat.choose, job.concat.merge} if job.concat else set()
        collates = {source.collate or job.batch.collate for source in job.sources.values()}
        self.by_call = {c: UserFunction(c, folders, {}) for c in sorted(filter(None, joiners))}
        for call in sorted(filter(None, collates)):
            self.by_call[call] = UserFunction(call, folders, {}, positional=1)


class PreparedJob:
    def __init__(self, resolved: ResolvedJob, dataset: Dataset, functions: WindowFunctions) -> None:
        """Make the catalog.

        Raise a JobError if the job does not fit what the data turned out to be.
        """
        self.job = resolved.job
        self.phase: str | None = None
        self.pack = self.job.pack
        self.loss_masks = self.job.loss_masks
        self.dataset = dataset
        self.sources = dataset.sources
        self.functions = functions.by_call
        self._transforms = functions.transforms
        every = [*functions.transforms, *functions.by_call.values()]
        every += [f for s in self.sources for f in s.preprocessor.user_functions]
        self.catalog = Catalog(
            sources={source.config.name: source.facts() for source in self.sources},
            fields=infer_fields(self.job, self.sources),
            code={function.call: function.code_fingerprint for function in every},
        )
        for source in dataset.streaming.values():
            source.expect(self.catalog.fields)
        self.dtypes = {name: facts.dtype for name, facts in self.catalog.fields.items()}
        row_calls = [t.call for source in self.sources for _, t in source.config.transforms("row")]
        self.has_row_stage = bool(row_calls)
        self.has_own_row_stage = any(call not in TRANSFORMS for call in row_calls)

    def in_phase(self, phase: str | None, pack_length: int | None) -> "PreparedJob":
        """Return the job as it builds the windows of one phase."""
        own = copy.copy(self)
        own.phase = phase
        if self.pack and pack_length:
            own.pack = self.pack.model_copy(update={"length": pack_length})
        return own

    def bind(self, transforms: list[tuple[int, Transform]]) -> list[tuple[int, UserFunction]]:
        """Return the functions of those transforms that run in this phase."""
        return [(n, self._transforms[n]) for n, each in transforms if each.runs_in(self.phase)]

    def is_output(self, name: str) -> bool:
        field = self.job.fields.get(name)
        return field.output if field else name in self.catalog.fields

    def is_sent(self, name: str) -> bool:
        """Return whether a bundle holds the field, if only to work out labels from it."""
        leader = self.loss_masks.get(name)
        return self.is_output(name if leader is None else leader)

    def output_lengths(self, name: str, planned: Ints) -> Ints:
        """Return what the built-in row transforms make of a field's planned lengths, at most."""
        made = []
        for number, rate in self._resizers.get(name, ()):
            transform = self.job.transform[number]
            built_in = built_in_transform(transform.call)
            assert built_in is not None
            assert built_in.output_lengths
            made.append(built_in.output_lengths(planned, rate, transform.args))
        return np.max(made, axis=0) if made else planned

    def real_lengths(self, name: str, rows: Rows, made: Ints) -> Ints | None:
        """Return a field's lengths without the padding of a built-in, or None if none pads it.

        `made` are the lengths that the row transforms gave. They hold where a function of the
        user's may have resized a row.
        """
        real: Ints | None = None
        for source, own in groups(rows.sources) if name in self._resizers else ():
            is_planned = True
            for _, transform in self.sources[source].config.transforms("row"):
                built_in = built_in_transform(transform.call)
                is_planned &= built_in is not None
                hook = built_in.real_lengths if built_in else None
                if hook and transform.args["field"] == name:
                    real = made.copy() if real is None else real
                    planned = rows.lengths[name][own]
                    is_known = is_planned & (made[own] == self.output_lengths(name, planned))
                    real[own] = np.where(is_known, hook(planned), made[own])
        return real

    def subject(self, rows: Rows, row: int) -> str:
        """Name a row's first example, for a message."""
        source = self.sources[rows.sources[row]].config.name
        return f"{self.subjects(source, ()).start}{rows.ids[row]}"

    def subjects(self, source: str, ids: Sequence[int]) -> Subjects:
        return Subjects(f"source {source!r}, example ", ids)

    @cached_property
    def _resizers(self) -> dict[str, set[tuple[int, int | None]]]:
        """For a field, the number of each transform that resizes it, with the field's rate."""
        found: dict[str, set[tuple[int, int | None]]] = {}
        for source in self.sources:
            for number, transform in source.config.transforms("row"):
                if (built_in := built_in_transform(transform.call)) and built_in.output_lengths:
                    lazy = source.fields.lazy.get(name := transform.args["field"])
                    found.setdefault(name, set()).add((number, lazy.rate if lazy else None))
        return found
