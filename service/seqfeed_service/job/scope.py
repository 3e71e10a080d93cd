"""What a job asks of one source: its fields with overrides, and the stages that cover it."""

from functools import cached_property
from typing import Any, Literal, NamedTuple

from seqfeed_service.job.schema import Chunk, Concat, Field, Job, Pack, Prepare, Transform


class BuiltIn(NamedTuple):
    call: str
    stage: Literal["example", "row"]
    augment: bool


BUILT_INS = {
    "casing": BuiltIn("seqfeed_service.fields.casing:casing", "example", augment=True),
    "fbank": BuiltIn("seqfeed_service.fields.audio.fbank:fbank", "row", augment=False),
    "spec_augment": BuiltIn(
        "seqfeed_service.fields.audio.spec_augment:spec_augment", "row", augment=True
    ),
}


def stage_of(transform: Transform) -> str:
    built_in = BUILT_INS.get(transform.call)
    return transform.stage or (built_in.stage if built_in else "example")


def _augments(transform: Transform) -> bool:
    built_in = BUILT_INS.get(transform.call)
    return bool(built_in and built_in.augment) if transform.augment is None else transform.augment


class Scope:
    """Under `evaluate`, augmentation is already left out of all that this gives."""

    def __init__(self, job: Job, name: str) -> None:
        self.job = job
        self.name = name
        self.source = job.sources[name]

    @cached_property
    def fields(self) -> dict[str, Field]:
        """The declared fields. Empty means: every column."""
        return {name: self.field(name) for name in self.job.fields}

    def field(self, name: str) -> Field:
        keys = (
            self.job.fields[name].model_dump(exclude_unset=True) if name in self.job.fields else {}
        )
        if override := self.source.fields.get(name):
            # The source's own way to end a clip, or its not cutting at all, replaces the job's.
            if override.duration or override.end or override.offset is False:
                keys = {key: each for key, each in keys.items() if key not in ("duration", "end")}
            keys |= override.model_dump(exclude_unset=True)
        if self.job.evaluate:
            keys.pop("sampling", None)
            keys.pop("speeds", None)
        return Field.model_construct(**keys)

    @cached_property
    def audio(self) -> list[str]:
        return [name for name, field in self.fields.items() if field.type == "audio"]

    def too_long(self, field: Field) -> str:
        return field.too_long or ("fail" if self.job.evaluate else "drop")

    def followers(self, leader: str) -> dict[str, int]:
        """The stride of each field that follows `leader`."""
        return {name: each.stride for name, each in self.fields.items() if each.follows == leader}

    @cached_property
    def prepare(self) -> list[tuple[int, Prepare]]:
        """Each function with its place in the job, which seeds its random draws."""
        return [entry for entry in enumerate(self.job.prepare) if entry[1].covers(self.name)]

    def transforms(self, stage: str) -> list[tuple[int, Transform]]:
        return [
            (place, transform)
            for place, transform in enumerate(self.job.transform)
            if transform.covers(self.name)
            and stage_of(transform) == stage
            and not (self.job.evaluate and _augments(transform))
        ]

    @property
    def may_add_fields(self) -> bool:
        """Whether a transform could supply a field that the data lacks. No built-in does."""
        transforms = self.transforms("example") + self.transforms("row")
        return any(each.call not in BUILT_INS for _, each in transforms)

    def fbank_args(self, name: str) -> dict[str, Any] | None:
        """Of the `fbank` that turns this field into features."""
        calls = (each.args for _, each in self.transforms("row") if each.call == "fbank")
        return next((args for args in calls if args["field"] == name), None)

    @cached_property
    def concat(self) -> Concat | None:
        concat = self.job.concat
        if concat is None or not concat.covers(self.name):
            return None
        return None if self.job.evaluate and not (concat.groups or concat.choose) else concat

    @property
    def grouped(self) -> bool:
        """Whether its examples are the lines of `concat.groups`."""
        return bool(self.concat and self.concat.groups)

    @cached_property
    def chunk(self) -> Chunk | None:
        chunk = self.job.chunk
        if chunk is None or not chunk.covers(self.name):
            return None
        return None if self.job.evaluate and chunk.pick == "random" else chunk

    @property
    def pack(self) -> Pack | None:
        return self.job.pack if self.job.pack and self.job.pack.covers(self.name) else None

    @property
    def collate(self) -> str | None:
        return self.source.collate or self.job.batch.collate

    @cached_property
    def per_example(self) -> bool:
        """Whether Python sees each example before sorting, so that lengths are not known ahead."""
        online = any(field.online for field in self.fields.values())
        calls = self.concat and (self.concat.choose or self.concat.merge)
        return bool(online or calls or self.transforms("example"))

    @property
    def regroups(self) -> bool:
        """Whether its rows are other than its examples, one for one."""
        return bool((self.concat and not self.grouped) or self.chunk or self.pack)


def scopes(job: Job) -> list[Scope]:
    return [Scope(job, name) for name in job.sources]
