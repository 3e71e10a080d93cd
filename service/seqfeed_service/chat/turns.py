"""Reads one record's conversation into OpenAI's form, which is what templates expect.

A mistake raises Unfit, since a template would mostly pass over it in silence.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from seqfeed_service.columns.types import Unfit
from seqfeed_service.formats.common.json_values import parse_json
from seqfeed_service.formats.common.rowwise import BadRecord
from seqfeed_service.job.chat import ChatItem, TextTurn

Turn = dict[str, Any]

_CALL = "function_call"
_ROLES = {
    **{role: role for role in ("system", "developer", "user", "assistant", "tool", "ipython")},
    **dict.fromkeys(("human", "prompter"), "user"),
    **dict.fromkeys(("gpt", "chatgpt", "model", "bot"), "assistant"),
    **dict.fromkeys(("observation", "function", "function_response", "tool_response"), "tool"),
    **dict.fromkeys((_CALL, "tool_call"), _CALL),
}


def turns_of(
    items: Sequence[ChatItem], record: Mapping[str, Any], other_roles: Collection[str]
) -> list[Turn]:
    """Join the turns of a field's `chat`. `other_roles` are those that the template may know."""
    turns: list[Turn] = []
    for item in items:
        if isinstance(item, TextTurn):
            turns += _from_text(item, record)
            continue
        own: list[Turn] = []
        for raw in _listed(item, record[item], "user" if item != items[-1] else "assistant"):
            try:
                own.append(_turn(raw, other_roles))
            except Unfit as fault:
                raise Unfit(f"turn {len(own) + 1} of the column {item!r} {fault}") from None
        if turns and len(own) > len(turns) and own[: len(turns)] == turns:
            raise Unfit(f"the column {item!r} repeats the turns before it; name it alone in chat")
        turns += own
    if not turns:
        raise Unfit("its conversation has no turns")
    return turns


def tools_of(value: Any) -> list[dict[str, Any]] | None:
    """Return a record's tool definitions, or None if it has none."""
    tools = _parsed(value.strip() or "[]", "its tools") if isinstance(value, str) else value
    if not tools:
        return None
    listed = tools if isinstance(tools, list) else [tools]
    listed = [_parsed(each, "its tools") if isinstance(each, str) else each for each in listed]
    if not all(isinstance(each, dict) for each in listed):
        raise Unfit("its tools are not a list of objects")
    return listed


def without_nulls(value: Any) -> Any:
    """Take out what Arrow adds: it gives each object of a column the keys of all the others."""
    if isinstance(value, list):
        return [without_nulls(each) for each in value]
    if not isinstance(value, dict):
        return value
    return {key: without_nulls(each) for key, each in value.items() if each is not None}


def _from_text(item: TextTurn, record: Mapping[str, Any]) -> list[Turn]:
    values = [record[column] for column in item.columns]
    if item.role == "system" and values and all(each in (None, "") for each in values):
        return []  # The template's own system prompt then applies.
    if values and all(each is None for each in values):
        raise Unfit(f"the column {item.columns[0]!r} has no value")
    for column, value in zip(item.columns, values, strict=True):
        if not isinstance(value, str | int | float | None):
            raise Unfit(
                f"the column {column!r} holds a {type(value).__name__}, where text is needed; if "
                "it has turns, name it in chat by itself"
            )
    texts = ("" if each is None else str(each) for each in values)
    return [{"role": item.role, "content": item.filled(texts)}]


def _listed(column: str, value: Any, likely_role: str) -> Sequence[Any]:
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        value = _parsed(value, f"the column {column!r}")
    if isinstance(value, list | tuple):
        return value
    if value is None:
        raise Unfit(f"the column {column!r} has no value")
    if not isinstance(value, dict):
        raise Unfit(
            f"the column {column!r} holds no turns; to make one of its text, write it in chat as "
            f'{{ {likely_role} = "{{{column}}}" }}'
        )
    if not isinstance(value.get("role", value.get("from")), list):
        return [value]
    try:  # Hugging Face's `Sequence` stores a list of objects as an object of lists.
        return [dict(zip(value, own, strict=True)) for own in zip(*value.values(), strict=True)]
    except (TypeError, ValueError):
        raise Unfit(f"the lists in the column {column!r} differ in length") from None


def _turn(raw: Any, other_roles: Collection[str]) -> Turn:
    if not isinstance(raw, dict):
        raise Unfit("is not an object")
    turn = {key: value for key, value in raw.items() if value is not None}
    stated = turn.pop("role") if "role" in turn else turn.pop("from", None)
    content = turn.pop("content") if "content" in turn else turn.pop("value", None)
    if not isinstance(stated, str):
        raise Unfit('has no "role" or "from"')
    role = _ROLES.get(stated.strip().lower(), stated)
    if role not in _ROLES and role not in other_roles:
        raise Unfit(f"has the role {stated!r}, which is none of system, user, assistant and tool")
    if turn.get("weight", 1) not in (0, 1):
        raise Unfit(f"has the weight {turn['weight']!r}, where only 0 and 1 can be honoured")
    calls = turn.pop("tool_calls", None) or turn.pop(_CALL, None)
    if role == _CALL:
        role, calls, content = "assistant", calls or content, content if calls else None
    if calls:
        turn["tool_calls"] = _tool_calls(calls)
    elif content is None:
        raise Unfit('has no "content" or "value"')
    return {"role": role, "content": _text("" if content is None else content, role), **turn}


def _text(content: Any, role: str) -> Any:
    if isinstance(content, str):
        return content
    if isinstance(content, list) and all(isinstance(p, dict) and "type" in p for p in content):
        for part in content:
            if part["type"] != "text" or not isinstance(part.get("text"), str):
                raise Unfit(f"has a part of the type {part['type']!r}, and only text is read")
        return "".join(part["text"] for part in content)
    if role not in ("tool", "ipython"):  # A template writes a tool's result as JSON itself.
        raise Unfit(f"holds a {type(content).__name__}, where text is needed")
    return content


def _tool_calls(calls: Any) -> list[dict[str, Any]]:
    """The API sends arguments as JSON text, which a template would put in quotes once more."""
    calls = _parsed(calls, "has a tool call that") if isinstance(calls, str) else calls
    found = []
    for call in calls if isinstance(calls, list) else [calls]:
        function = call.get("function", call) if isinstance(call, dict) else None
        if not (isinstance(function, dict) and isinstance(function.get("name"), str)):
            raise Unfit('has a tool call without a "name"')
        arguments = function.get("arguments", function.get("parameters")) or {}
        if isinstance(arguments, str):
            arguments = _parsed(arguments, "has a tool call with arguments that")
        own = {"name": function["name"], "arguments": arguments}
        outer = call if "function" in call else {key: call[key] for key in call.keys() & {"id"}}
        found.append({"type": "function", **outer, "function": own})
    return found


def _parsed(text: str, subject: str) -> Any:
    try:
        return parse_json(text)
    except BadRecord as fault:
        raise Unfit(f"{subject} cannot be read: {fault}") from None
