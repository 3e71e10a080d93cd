"""Makes all fields of a source's records or examples, and says which of them are bad."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from seqfeed_service.columns.column import Column, Columns, take
from seqfeed_service.columns.types import Unfit
from seqfeed_service.columns.values import find_unfit, pick_values
from seqfeed_service.fields.alignment import Origin, link_tokens
from seqfeed_service.fields.encoder import FieldEncoder
from seqfeed_service.fields.followers import align_followers
from seqfeed_service.formats.records import Values
from seqfeed_service.job.source_config import SourceConfig
from seqfeed_service.tokenizers.base import Tokenizer
from seqfeed_service.util.arrays import Ints
from seqfeed_service.util.messages import hint

Convert = Callable[[Values], Column]


class Made(NamedTuple):
    columns: Columns  # These hold the good rows, and are empty if too many rows are bad.
    rows: Ints
    bad: dict[int, str]


class SourceFields:
    def __init__(self, config: SourceConfig, *, has_documents: bool = True) -> None:
        self.config = config
        self.encoders = {
            name: FieldEncoder(config, name, has_documents=has_documents) for name in config.fields
        }
        self.lazy = {name: each.lazy for name, each in self.encoders.items() if each.lazy}

    def encoder(self, name: str) -> FieldEncoder:
        """Return a field's encoder. If the job declares no fields, any column is one."""
        return self.encoders.get(name) or FieldEncoder(self.config, name)

    def tokenizer(self, field: str) -> Tokenizer:
        known = {name: each.tokenizer for name, each in self.encoders.items() if each.tokenizer}
        if field not in known:
            raise LookupError(f"field {field!r} has no tokenizer; {hint(field, known)}")
        return known[field]

    def make(
        self,
        values: Mapping[str, tuple[Values, Convert]],
        rows: Ints,
        limit: int,
        *,
        raw: bool,
        origins: Mapping[str, Origin] | None = None,
    ) -> Made:
        """Convert `rows` of each field's values. It stops looking after `limit` bad rows.

        `raw` values come from the data; the others from a function that saw the fields as made.
        With `origins`, their alignments still count the words of those texts.
        """
        if raw:
            origins = {n: Origin(values[n][0]) for n in self.config.linked if n in values}
        columns: Columns = {}
        bad: dict[int, str] = {}

        def goes_on() -> bool:
            return len(bad) < limit and len(rows) > 0

        def leave_out(found: dict[int, str]) -> None:
            nonlocal columns, rows
            if found:
                bad.update({int(rows[row]): why for row, why in found.items()})
                good = np.delete(np.arange(len(rows)), list(found))
                columns, rows = take(columns, good), rows[good]

        for name, (own, convert) in values.items():
            while goes_on() and name not in columns:
                picked = pick_values(own, rows)
                try:
                    columns[name] = convert(picked)
                except Unfit as fault:
                    unfit = find_unfit(convert, picked, limit - len(bad))
                    unfit = unfit or _first_misfit(convert, picked, str(fault))
                    leave_out({row: f"{_label(name)}: {why}" for row, why in unfit.items()})
        if goes_on():
            leave_out(align_followers(columns, self.encoders))
        for name in self.config.alignments:
            if origins is not None and name in columns and goes_on():
                sides = [self.encoders[side] for side in self.config.linked]
                texts = {side: origin.of_rows(rows) for side, origin in origins.items()}
                is_final = not (raw and any(side.field.online for side in sides))
                leave_out(link_tokens(columns, self.encoders[name], sides, texts, is_final))
        return Made(columns, rows, bad) if goes_on() else Made({}, rows[:0], bad)


def _label(name: str) -> str:
    return f"field {name!r}" if name.isprintable() else f"its {name[1:]}"


def _first_misfit(convert: Convert, values: Values, why: str) -> dict[int, str]:
    """Blame the first value that does not go with those before it, as each is fine alone."""
    fits, fails = 1, len(values)
    while fails - fits > 1:
        middle = (fits + fails) // 2
        try:
            convert(values[:middle])
            fits = middle
        except Unfit:
            fails = middle
    return {fails - 1: why}
