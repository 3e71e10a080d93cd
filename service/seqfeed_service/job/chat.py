"""A field's `chat`, as the job file has it, and the name of such a field's loss mask."""

from collections.abc import Iterable
from itertools import chain, zip_longest
from string import Formatter
from typing import Any, NamedTuple

PLAIN = "plain"
LOSS_MASK = ".loss_mask"  # A chat field's mask is a follower, named after it with this suffix.
ROLES = ("system", "user", "assistant", "tool")
FORMS = 'a column of turns, or a list of such columns and of turns such as { user = "{question}" }'


class TextTurn(NamedTuple):
    """A turn that is made from text columns. Their values go between its literals."""

    role: str
    literals: list[str]
    columns: list[str]

    def filled(self, values: Iterable[str]) -> str:
        return "".join(chain.from_iterable(zip_longest(self.literals, values, fillvalue="")))


ChatItem = str | TextTurn  # A string names a column of turns.


def chat_items(chat: Any) -> list[ChatItem]:
    """Raise a ValueError that says what is wrong, unless this is a `chat`."""
    listed = chat if isinstance(chat, list) else [chat]
    if not listed or not all(each and isinstance(each, str | dict) for each in listed):
        raise ValueError(f"should be {FORMS}")
    by_entry = ([e] if isinstance(e, str) else map(_text_turn, e, e.values()) for e in listed)
    return [item for items in by_entry for item in items]


def chat_columns(chat: Any) -> list[str]:
    named = ([item] if isinstance(item, str) else item.columns for item in chat_items(chat))
    return list(dict.fromkeys(chain.from_iterable(named)))


def _text_turn(role: str, text: Any) -> TextTurn:
    if role not in ROLES or not isinstance(text, str):
        raise ValueError(f"a turn is one of {', '.join(ROLES)} with its text, and {role} is not")
    turn = TextTurn(role, [""], [])
    try:
        for literal, column, form, conversion in Formatter().parse(text):
            turn.literals[-1] += literal
            if column == "" or form or conversion:
                raise ValueError
            if column is not None:
                turn.columns.append(column)
                turn.literals.append("")
    except ValueError:
        advice = (
            "only a column's name may stand in braces; write {{ and }} for the braces themselves"
        )
        raise ValueError(advice) from None
    if role != "system" and not turn.columns:
        raise ValueError(
            f'a turn should name its column in braces, as in {{ {role} = "{{text}}" }}'
        )
    return turn
