"""Helps to word errors: it lists names, and guesses which one a user meant."""

import difflib
from collections.abc import Iterable

_LISTED_MAX = 30


def quoted(names: Iterable[object]) -> str:
    shown = [repr(name)[:60] for name in names]
    more = len(shown) - _LISTED_MAX
    return ", ".join(shown[:_LISTED_MAX]) + (f" and {more} more" if more > 0 else "") or "none"


def hint(wrong: str, choices: Iterable[str]) -> str:
    """Ask whether the nearest choice was meant. If none is near, list the choices."""
    by_folded = {choice.casefold(): choice for choice in choices}
    if near := difflib.get_close_matches(wrong.casefold(), by_folded, n=1):
        return f"did you mean {by_folded[near[0]]!r}?"
    return f"the choices are {quoted(by_folded.values())}"
