"""Chooses the fields for conversations, for instructions with answers, and for preference pairs."""

import re
from typing import Any

from seqfeed.errors import JobError
from seqfeed_service.init.draft import Line, Table
from seqfeed_service.init.guess import Guess, Kind, TokenizerChoice, column_key
from seqfeed_service.init.sample import Column, Sample
from seqfeed_service.job.chat import PLAIN

_DIALOGUES = ("messages", "conversations", "conversation", "prompt")
_QUESTIONS = ("instruction", "prompt", "question", "query", "problem", "input")
_CONTEXTS = ("input", "context")
_ANSWERS = ("output", "response", "completion", "answer", "solution")
_OPENING = re.compile(r"""["'](?:role|from)["']: *["'](\w+)""")

_Part = tuple[Any, list[Column]]  # An entry of a field's `chat`, and the columns that it names.


def guess_conversations(sample: Sample, tokenizer: TokenizerChoice) -> Guess | None:
    chosen, rejected = (sample.named((n,), "turns", "text") for n in ("chosen", "rejected"))
    if chosen and rejected:
        return _preferences(sample, tokenizer, {"chosen": chosen, "rejected": rejected})
    answer = sample.named(_ANSWERS, "turns", "text", "numeral")
    prompt = _prompt(sample, tokenizer, [answer] if answer else [])
    is_dialogue = bool(prompt) and isinstance(prompt[-1][0], str)
    if not (is_dialogue or (prompt and answer)):
        return None
    if answer and not (
        is_dialogue and _speakers(prompt[-1][1][0])[-1:] in (["assistant"], ["gpt"])
    ):
        prompt.append(_answer(answer))
    keys, used = _chat_keys(sample, tokenizer, prompt)
    guess = Guess(Kind.CONVERSATIONS, {"input_ids": keys}, used)
    label = sample.named(("label",), "number")
    if label and not label.has_nulls and all(isinstance(each, bool) for each in label.values):
        guess.fields["label"] = column_key("label", label)
        guess.used.append(label)
        guess.assumed.append(
            f"The column {label.name!r} may mark answers as good or bad, as for KTO, and all are "
            f"kept. To train on the good ones alone, add where = {{ {label.name} = true }}."
        )
    return guess


def _preferences(sample: Sample, tokenizer: TokenizerChoice, sides: dict[str, Column]) -> Guess:
    guess = Guess(Kind.PREFERENCES, {}, [])
    prompt = _prompt(sample, tokenizer, list(sides.values()))
    for name, side in sides.items():
        is_whole = side.holds == "turns" and _speakers(side)[:1] in (
            ["user"],
            ["human"],
            ["system"],
        )
        if is_whole or prompt:
            parts = ([] if is_whole else prompt) + [_answer(side)]
            keys, used = _chat_keys(sample, tokenizer, parts)
            keys["train_on"] = Line("last", "Earlier answers belong to the prompt.")
        else:
            keys, used = tokenizer.for_text(name, side), [side]
            guess.assumed = ["No column holds a prompt, so all of each side's text is trained."]
        guess.fields[name] = keys
        guess.used += used
    return guess


def _prompt(sample: Sample, tokenizer: TokenizerChoice, answers: list[Column]) -> list[_Part]:
    """Return the turns that come before the answers, which may be a whole conversation."""
    others = [each for each in sample.holding("turns") if each not in answers]
    if dialogue := sample.named(_DIALOGUES, "turns") or next(iter(others), None):
        parts: list[_Part] = [(dialogue.name, [dialogue])]
    elif question := sample.named(_QUESTIONS, "text"):
        # It counts even if it is empty throughout the sample, since later records may have one.
        context = sample.named(_CONTEXTS, "text", "numeral", "nothing")
        columns = [question, context] if context and context is not question else [question]
        text = "\n\n".join(f"{{{each.name}}}" for each in columns)
        # A completion goes on where its prompt stops. Any other answer needs a line of its own.
        runs_on = _has_template(tokenizer) or sample.named(("completion",), "text")
        parts = [({"user": text if runs_on else f"{text}\n"}, columns)]
    else:
        return []
    system = sample.named(("system", "system_prompt"), "text", "nothing")
    if system and not (dialogue and "system" in _speakers(dialogue)):
        parts.insert(0, ({"system": f"{{{system.name}}}"}, [system]))
    return parts


def _answer(column: Column) -> _Part:
    return column.name if column.holds == "turns" else {"assistant": f"{{{column.name}}}"}, [column]


def _speakers(column: Column) -> list[str]:
    """Return the roles in the column's first conversation, which may be stored as JSON text."""
    first = column.values[0]
    if isinstance(first, str):
        return [role.lower() for role in _OPENING.findall(first)]
    turns = [
        each for each in (first if isinstance(first, list) else [first]) if isinstance(each, dict)
    ]
    roles = [turn.get("role") or turn.get("from") for turn in turns]
    return [str(r).lower() for own in roles for r in (own if isinstance(own, list) else [own])]


def _chat_keys(
    sample: Sample, tokenizer: TokenizerChoice, parts: list[_Part]
) -> tuple[Table, list[Column]]:
    entries, used = [entry for entry, _ in parts], [c for _, columns in parts for c in columns]
    chat = Line(entries[0] if len(entries) == 1 else entries)
    if any(isinstance(entry, dict) for entry in entries):
        chat = chat.assuming("The columns' names are taken to tell what is asked and answered.")
    keys = {"tokenizer": tokenizer.line, "chat": chat}
    tools = sample.named(("tools",), "text", "other", "nothing")
    if not _has_template(tokenizer):
        keys["template"] = Line(PLAIN).assuming(
            "The tokenizer has no chat template, so the turns' text is joined with no marks "
            "between. For a chat model, name its tokenizer, or a Jinja file here."
        )
    elif tools:
        keys["tools"] = Line(tools.name)
        used.append(tools)
    return keys, used


def _has_template(tokenizer: TokenizerChoice) -> bool:
    try:
        return "default" in tokenizer.loaded.chat_templates()
    except ValueError as fault:
        raise JobError(f"the chat template of {tokenizer.line.value} is damaged: {fault}") from None
