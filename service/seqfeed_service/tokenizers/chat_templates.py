"""Finds a model's chat templates, in the places where transformers looks."""

import json
from collections.abc import Callable
from typing import Any


def chat_templates(read_beside: Callable[[str], bytes | None]) -> dict[str, str]:
    """Return the templates by name. Raise a ValueError if the files cannot be read as such."""
    paths = {"default": "chat_template.jinja"}
    paths["tool_use"] = "additional_chat_templates/tool_use.jinja"
    files = {name: read_beside(path) for name, path in paths.items()}
    if found := {name: own.decode("utf-8-sig") for name, own in files.items() if own is not None}:
        return found
    for path in ("tokenizer_config.json", "chat_template.json"):  # The second is a processor's.
        try:
            if stated := json.loads(read_beside(path) or "{}").get("chat_template"):
                return _by_name(stated)
        except (TypeError, KeyError, AttributeError):
            raise ValueError(f"{path} has it in a form that transformers does not write") from None
    return {}


def _by_name(stated: Any) -> dict[str, str]:
    if isinstance(stated, list):
        stated = {each["name"]: each["template"] for each in stated}
    found = {"default": stated} if isinstance(stated, str) else stated
    if not all(isinstance(each, str) for each in found.values()):
        raise TypeError
    return dict(found)
