"""What preparing found out: all that planning needs. Workers with the same data agree on it."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Literal

import msgpack
from pydantic import BaseModel

from seqfeed_service.util.findings import Finding

# A job may have thousands of sources with one mistake, so only the first few are spelled out.
_SOURCES_WARNED_OF = 5


class StreamingFacts(BaseModel):
    units: int
    stored_bytes: int
    blocks: bytes  # A fingerprint of what decides where blocks end, besides the data.


class SourceFacts(BaseModel):
    """Of a streaming source, the counts and sizes are those of a sample."""

    records: int  # How many the files hold, before any filter.
    kept: int
    dropped: dict[str, int]  # How many records were dropped for each reason.
    cropped: dict[str, int]  # The kept examples that are cut, by field.
    skipped: list[str]  # Bad records, named by file and line.
    findings: list[Finding]
    tokens: dict[str, int]  # The kept examples' total length in each cached sequence field.
    size_bytes: int  # The kept examples' size, at four bytes an item.
    data: bytes  # A fingerprint of its files' content.
    selection: bytes  # A fingerprint of which examples are kept.
    recipe: bytes  # A fingerprint of how its fields are made.
    dependencies: bytes  # A fingerprint of the files that its functions depend on.
    pads: dict[str, int | float]
    streaming: StreamingFacts | None = None

    @property
    def example_bytes(self) -> int:
        return self.size_bytes // max(self.kept, 1) + 1

    def warnings(self) -> Iterator[tuple[object, str]]:
        """Yield each warning after its kind. Its text is to follow the source's name."""
        if self.records and not self.kept:
            yield "empty", f" keeps none of its {self.records} records: {', '.join(self.dropped)}"
        if self.streaming:  # Its windows tell of the rest, as they meet it.
            return
        if self.skipped:
            first = "; ".join(each.partition("\n")[0] for each in self.skipped[:5])
            yield "skipped", f": skipped {self.dropped['bad record']} bad records: {first}"
        for finding in self.findings:
            if finding.warning:
                yield (finding.wording, finding.subject), f": {finding.warning}"


class FieldFacts(BaseModel):
    """A field that only a function supplies has no kind, and no dtype unless it declares one."""

    kind: Literal["sequence", "number", "text", "bytes"] | None
    dtype: str


class Catalog(BaseModel):
    sources: dict[str, SourceFacts]
    fields: dict[str, FieldFacts]
    code: dict[str, bytes]  # A fingerprint of each function's module.

    @property
    def sizes(self) -> dict[str, int]:
        """The examples in a pass of each source, or 0 if it streams."""
        return {name: 0 if own.streaming else own.kept for name, own in self.sources.items()}

    def pack(self) -> bytes:
        packed: bytes = msgpack.packb(self.model_dump())
        return packed

    @staticmethod
    def unpack(packed: bytes) -> "Catalog":
        return Catalog.model_validate(msgpack.unpackb(packed))

    def size_in_words(self) -> str:
        sources = self.sources.values()
        prepared = [facts.kept for facts in sources if not facts.streaming]
        stored = [facts.streaming.stored_bytes for facts in sources if facts.streaming]
        told = [f"{sum(prepared):,} examples"] * bool(prepared)
        return " and ".join(told + [f"{sum(stored):,} bytes to stream"] * bool(stored))

    def difference(self, other: "Catalog") -> str | None:
        """Name the first thing in which another worker's catalog differs, or return None."""
        for name, own in self.sources.items():
            theirs = other.sources[name]
            if own.data != theirs.data:
                return f"the files of source {name!r}"
            if own.dependencies != theirs.dependencies:
                return f"the files in depends_on for source {name!r}"
            # Pads are compared as text, since one may be NaN, which equals nothing.
            if (own.recipe, repr(own.pads)) != (theirs.recipe, repr(theirs.pads)):
                return f"the tokenizer of source {name!r}"
        if calls := [call for call, code in self.code.items() if other.code.get(call) != code]:
            return f"the code of {calls[0]}"
        for name, own in self.sources.items():
            theirs = other.sources[name]
            if (own.selection, own.tokens) != (theirs.selection, theirs.tokens):
                return f"the prepared examples of source {name!r}"
        return None

    def warnings(self) -> list[str]:
        """Return what a user should hear without asking."""
        by_kind = defaultdict(list)
        for name, facts in self.sources.items():
            for kind, text in facts.warnings():
                by_kind[kind].append(f"source {name!r}{text}")
        told = []
        for texts in by_kind.values():
            told += texts[:_SOURCES_WARNED_OF]
            if (more := len(texts) - _SOURCES_WARNED_OF) > 0:
                told[-1] += f" (likewise in {more:,} more sources, which `seqfeed inspect` lists)"
        return told
