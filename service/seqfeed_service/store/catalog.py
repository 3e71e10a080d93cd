"""What preparing found out: all that planning needs. Workers with the same data agree on it."""

from typing import Literal

import msgpack
from pydantic import BaseModel


class SourceFacts(BaseModel):
    records: int  # As stored.
    kept: int
    dropped: dict[str, int]  # By reason.
    skipped: list[str]  # Bad records, named by file and line.
    tokens: dict[str, int]  # Of the kept examples, for each sequence field that the cache holds.
    size_bytes: int  # Of the kept examples, at four bytes an item.
    data: bytes  # A digest of its files' content.
    selection: bytes  # Of which examples are kept.
    recipe: bytes  # Of how its fields are made.
    pads: dict[str, int | float]


class FieldFacts(BaseModel):
    """A field that only a function supplies has no kind, and no dtype unless it declares one."""

    kind: Literal["sequence", "number", "text", "bytes"] | None
    dtype: str


class Catalog(BaseModel):
    sources: dict[str, SourceFacts]
    fields: dict[str, FieldFacts]
    code: dict[str, bytes]  # A digest of each function's module.

    def pack(self) -> bytes:
        packed: bytes = msgpack.packb(self.model_dump())
        return packed

    @staticmethod
    def unpack(packed: bytes) -> "Catalog":
        return Catalog.model_validate(msgpack.unpackb(packed))

    def difference(self, other: "Catalog") -> str | None:
        """What another worker's catalog has otherwise, for a message."""
        for name, own in self.sources.items():
            theirs = other.sources[name]
            if own.data != theirs.data:
                return f"the files of source {name!r}"
            # As text, since a pad may be NaN, which equals nothing.
            if (own.recipe, repr(own.pads)) != (theirs.recipe, repr(theirs.pads)):
                return f"the tokenizer of source {name!r}"
        if calls := [call for call, code in self.code.items() if other.code.get(call) != code]:
            return f"the code of {calls[0]}"
        for name, own in self.sources.items():
            if (own.selection, own.tokens) != (
                other.sources[name].selection,
                other.sources[name].tokens,
            ):
                return f"the prepared examples of source {name!r}"
        return None

    def notes(self) -> list[str]:
        """What a user should hear without asking: sources left empty, and skipped records."""
        return [
            f"source {name!r} keeps none of its {facts.records} records: "
            + ", ".join(facts.dropped)
            for name, facts in self.sources.items()
            if facts.records and not facts.kept
        ] + [
            f"source {name!r}: skipped {facts.dropped['bad record']} bad records: "
            + "; ".join(each.partition("\n")[0] for each in facts.skipped[:5])
            for name, facts in self.sources.items()
            if facts.skipped
        ]
