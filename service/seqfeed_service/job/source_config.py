"""What a job asks of one source: its fields with their overrides, and the stages that cover it.

All other code asks this, and not the job, what happens to a source. So this is the only module in
which `evaluate` has to take augmentation out.
"""

import json
from functools import cached_property

from seqfeed.errors import JobError
from seqfeed_service.job.built_ins import (
    FORMATS,
    LAZY_TYPES,
    TRANSFORMS,
    Stage,
    built_in_transform,
    lazy_type,
)
from seqfeed_service.job.schema import (
    AUGMENTING_KEYS,
    RAW,
    Chunk,
    Concat,
    Field,
    Job,
    Pack,
    Prepare,
    Transform,
    is_tokenizer_file,
)

_KEY_LISTS = ("keep_keys", "drop_keys")


def raw_text_of(name: str) -> str | None:
    """Return the field whose raw text this is, or None for any other field."""
    return name.removesuffix(RAW) if name.endswith(RAW) else None


def stage_of(transform: Transform) -> Stage:
    built_in = built_in_transform(transform.call)
    return transform.stage or (built_in.stage if built_in else "example")


def _augments(transform: Transform) -> bool:
    built_in = built_in_transform(transform.call)
    return bool(built_in and built_in.augments) if transform.augment is None else transform.augment


class SourceConfig:
    """Under `evaluate`, augmentation is already left out of all that this gives."""

    def __init__(self, job: Job, name: str) -> None:
        self.job = job
        self.name = name
        self.source = job.sources[name]

    @cached_property
    def fields(self) -> dict[str, Field]:
        """The declared fields. If there are none, every column becomes a field."""
        return {name: self.field(name) for name in self.job.fields}

    @cached_property
    def stated_fields(self) -> dict[str, Field]:
        """Those fields that fingerprints cover, which are all but the raw texts."""
        return {name: field for name, field in self.fields.items() if not raw_text_of(name)}

    @cached_property
    def online_texts(self) -> dict[str, str]:
        """For each raw text that is taken at each visit, and so is not stored, its field's name."""
        owners = {name: raw_text_of(name) for name in self.fields}
        return {name: own for name, own in owners.items() if own and self.fields[own].online}

    def field(self, name: str) -> Field:
        if owner := raw_text_of(name):
            return Field.model_construct(column=self.field(owner).column or owner)
        declared = self.job.fields.get(name)
        keys = declared.model_dump(exclude_unset=True) if declared else {}
        if override := self.source.fields.get(name):
            keys = override.applied_to(keys)
        if self.job.evaluate:
            keys = {key: each for key, each in keys.items() if key not in AUGMENTING_KEYS}
        is_open = declared and keys.get("type") in (None, "floats") and not keys.get("tokenizer")
        if is_open and (kind := self.type_of_column(keys.get("column") or name)):
            keys["type"] = kind
        if lazy := lazy_type(keys.get("type")):
            keys = lazy.in_items(f"fields.{name}.", keys)
        elif keys.get("root"):
            raise JobError(
                f"fields.{name}.root needs type = {' or '.join(map(json.dumps, LAZY_TYPES))}"
            )
        return Field.model_construct(**keys)

    def type_of_column(self, column: str) -> str | None:
        """Return the lazy type that the source's format gives a column, if it gives one."""
        known = FORMATS.get((self.source.format or "").lower())
        return known.types.get(column.casefold()) if known else None

    @cached_property
    def alignments(self) -> list[str]:
        return [name for name, field in self.fields.items() if field.type == "word_alignment"]

    @cached_property
    def linked(self) -> list[str]:
        """The two fields that word alignments link, which are the first two of tokens."""
        tokenized = [name for name, field in self.fields.items() if field.tokenizer]
        plain = [n for n, f in self.fields.items() if f.type in (None, "ints") and not f.follows]
        return (tokenized if len(tokenized) >= 2 else plain)[:2] if self.alignments else []

    @cached_property
    def links_text(self) -> bool:
        """Whether both linked fields are still text when the example transforms see them."""
        sides = [self.fields[name] for name in self.linked]
        return bool(sides) and all(side.online or not side.tokenizer for side in sides)

    @cached_property
    def lazy_fields(self) -> list[str]:
        """The fields that are decoded only when a batch needs them."""
        return [name for name, field in self.fields.items() if field.type in LAZY_TYPES]

    @property
    def side_files(self) -> dict[str, str]:
        """The single files that it needs besides its data, by the key that names each."""
        named = {f"sources.{self.name}.{key}": getattr(self.source, key) for key in _KEY_LISTS}
        named["concat.groups"] = self.concat and self.concat.groups
        for name, field in self.fields.items():
            is_file = field.tokenizer and is_tokenizer_file(field.tokenizer)
            named[f"fields.{name}.tokenizer"] = field.tokenizer if is_file else None
            named[f"fields.{name}.vocabulary"] = field.vocabulary
            named[f"fields.{name}.template"] = field.template_file
        return {key: path for key, path in named.items() if path}

    def too_long(self, field: Field) -> str:
        return field.too_long or ("fail" if self.job.evaluate else "drop")

    def followers(self, leader: str) -> dict[str, int]:
        """Return the stride of each field that follows `leader`."""
        return {name: each.stride for name, each in self.fields.items() if each.follows == leader}

    @cached_property
    def prepare(self) -> list[tuple[int, Prepare]]:
        """Each function with its number in the job, which seeds its random draws."""
        return [entry for entry in enumerate(self.job.prepare) if entry[1].covers(self.name)]

    def transforms(self, stage: Stage) -> list[tuple[int, Transform]]:
        return [
            (number, transform)
            for number, transform in enumerate(self.job.transform)
            if transform.covers(self.name)
            and stage_of(transform) == stage
            and not (self.job.evaluate and _augments(transform))
        ]

    def has_own_function_before(self, number: int) -> bool:
        """Whether a transform of the user's runs before this one, in the same stage."""
        transforms = self.transforms(stage_of(self.job.transform[number]))
        return any(each.call not in TRANSFORMS for index, each in transforms if index < number)

    @cached_property
    def may_add_fields(self) -> bool:
        """Whether a transform could supply a field that the data lacks. No built-in does."""
        transforms = self.transforms("example") + self.transforms("row")
        return any(each.call not in TRANSFORMS for _, each in transforms)

    @cached_property
    def concat(self) -> Concat | None:
        concat = self.job.concat
        if concat is None or not concat.covers(self.name):
            return None
        if concat.given("context"):
            return concat if concat.context else None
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
        """Whether concat, chunk or pack keeps its rows from being its examples, one for one."""
        return bool((self.concat and not self.grouped) or self.sliced_field)

    @property
    def sliced_field(self) -> str | None:
        """The field along which chunk or pack may spread one example over several rows."""
        table = self.pack or self.chunk
        return table.field if table else None

    @property
    def overlap(self) -> int:
        """How many items two such rows share. It is negative where chunks leave gaps."""
        if self.pack:
            return self.pack.overlap
        return self.chunk.length - (self.chunk.hop or self.chunk.length) if self.chunk else 0


def source_configs(job: Job) -> list[SourceConfig]:
    return [SourceConfig(job, name) for name in job.sources]


def configs_running(job: Job, number: int) -> list[SourceConfig]:
    """Return the sources that a transform runs on. Under `evaluate` there may be none."""
    stage = stage_of(job.transform[number])
    return [config for config in source_configs(job) if number in dict(config.transforms(stage))]
