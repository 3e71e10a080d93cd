"""Makes all fields of a source's records or examples, and says which of them are bad."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from seqfeed_service.basics.arrays import Ints
from seqfeed_service.fields.alignment import align_followers, place_pairs
from seqfeed_service.fields.coder import Coder
from seqfeed_service.fields.columns import Column, Columns, Unfit, take
from seqfeed_service.fields.tokenizers.base import Tokenizer
from seqfeed_service.fields.values import find_unfit, pick_values
from seqfeed_service.formats.records import Values
from seqfeed_service.job.messages import hint
from seqfeed_service.job.scope import Scope

Convert = Callable[[Values], Column]


class Made(NamedTuple):
    columns: Columns  # Of the good rows. Empty if there are none, or if too many are bad.
    rows: Ints
    bad: dict[int, str]


class SourceFields:
    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self.coders = {name: Coder(name, field) for name, field in scope.fields.items()}
        self.sample_rates: dict[str, int] = {}  # Known once the source is prepared.

    def coder(self, name: str) -> Coder:
        """Also for a column that is a field because the job declares none."""
        return self.coders.get(name) or Coder(name, self.scope.field(name))

    def tokenizer(self, field: str) -> Tokenizer:
        known = {name: coder.tokenizer for name, coder in self.coders.items() if coder.tokenizer}
        if field not in known:
            raise LookupError(f"field {field!r} has no tokenizer; {hint(field, known)}")
        return known[field]

    def make(
        self, values: Mapping[str, tuple[Values, Convert]], rows: Ints, limit: int, *, raw: bool
    ) -> Made:
        """Convert `rows` of each field's values. It stops looking after `limit` bad rows.

        `raw` values come from the data; the others from a function that saw the fields as made.
        """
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
        for check in [align_followers, place_pairs] if raw else [align_followers]:
            if goes_on():
                leave_out(check(columns, self.coders))
        return Made(columns, rows, bad) if goes_on() else Made({}, rows[:0], bad)


def _label(name: str) -> str:
    return f"field {name!r}" if name.isprintable() else f"its {name[1:]}"


def _first_misfit(convert: Convert, values: Values, why: str) -> dict[int, str]:
    """Every value is fine alone, so blame the first that does not go with those before it."""
    fits, fails = 1, len(values)
    while fails - fits > 1:
        middle = (fits + fails) // 2
        try:
            convert(values[:middle])
            fits = middle
        except Unfit:
            fails = middle
    return {fails - 1: why}
