"""Learns how a template writes its turns, from made-up conversations in which every text is unique.

An answer is what a model would generate: all that follows the generation prompt, up to the token
that ends the turn. The probes find that by rendering the prompt too, which is exact but slow. What
they learn then serves every real conversation with one rendering.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from os.path import commonprefix
from typing import Any

from seqfeed_service.chat.template import Rendered, Template
from seqfeed_service.chat.turns import Turn
from seqfeed_service.columns.types import Unfit

SYSTEM, TOOLS, CALLS, RESULTS = "system turns", "tools", "tool calls", "tool results"
THINK, THINK_END = "<think>", "</think>"
_FUNCTION = {
    "name": "zqtool",
    "description": "zqpurpose",
    "parameters": {
        "type": "object",
        "properties": {"zqkey": {"type": "string", "description": "zqmeaning"}},
        "required": ["zqkey"],
    },
}


def _turn(role: str, text: str, **more: Any) -> Turn:
    return {"role": role, "content": text, **more}


_SYSTEM = _turn("system", "zqsystem")
_DIALOGUE = [
    _turn(role, f"zq{role}{number}") for number in range(3) for role in ("user", "assistant")
]


@dataclass
class Conventions:
    """What a template does in all conversations."""

    # What its iteration for an answer writes before the answer. The longest comes first.
    headers: list[str] = field(default_factory=list)
    # What that iteration writes after the answer's end: the start of the next turn.
    overhangs: set[str] = field(default_factory=set)
    # What ends an answer in that iteration, if anything does.
    ends: set[str] = field(default_factory=set)
    is_open_ended: bool = False  # Some answers are ended only by what follows their iteration.
    # If the generation prompt opens and closes the reasoning, what it has before and after it.
    closed_reasoning: tuple[str, str] | None = None
    writes_text: bool = False
    finds_answers: bool = False
    mixes_in_results: bool = False  # It writes a tool's result in the iteration of an answer.
    leaves_out: set[str] = field(default_factory=set)
    wraps_tools: bool = False  # It needs {"type": "function", "function": ...} around each.
    quotes_arguments: bool = False  # It needs a call's arguments as JSON text.


def conventions_of(template: Template, eos: str | None) -> Conventions:
    """Return what the template does. That also tells it whether it takes parts."""
    conventions = Conventions()
    _learn_dialogue(conventions, template, eos)
    if not conventions.writes_text:
        template.takes_parts = True
        _learn_dialogue(conventions, template, eos)
        template.takes_parts = conventions.writes_text
    _learn_tools(conventions, template, eos)
    conventions.headers = sorted(set(conventions.headers), key=lambda each: (-len(each), each))
    return conventions


def _learn_dialogue(conventions: Conventions, template: Template, eos: str | None) -> None:
    for turns in (_DIALOGUE, [_SYSTEM, *_DIALOGUE], _DIALOGUE[:2], [_SYSTEM, *_DIALOGUE[:2]]):
        with suppress(Unfit):
            rendered = template.render(turns, None)
            if not all(turn["content"] in rendered.text for turn in turns[-2:]):
                continue
            conventions.writes_text = True
            if turns[0] is _SYSTEM and _SYSTEM["content"] not in rendered.text:
                conventions.leaves_out.add(SYSTEM)
            if _iterations_are_answers(rendered, turns):
                conventions.finds_answers = True
                _learn_edges(conventions, template, turns, None, eos)


def _learn_tools(conventions: Conventions, template: Template, eos: str | None) -> None:
    wrapped = [{"type": "function", "function": _FUNCTION}]

    def shows(tools: list[Any]) -> bool:
        with suppress(Unfit):
            return "zqpurpose" in template.render(_DIALOGUE[:2], tools).text
        return False

    if not shows([_FUNCTION]):
        conventions.wraps_tools = shows(wrapped)
        conventions.leaves_out |= set() if conventions.wraps_tools else {TOOLS}
    for quotes_arguments in (False, True):
        with suppress(Unfit):
            rendered = template.render(turns := _with_a_call(quotes_arguments), wrapped)
            conventions.quotes_arguments = quotes_arguments
            parts = {CALLS: "zqvalue", RESULTS: "zqresult"}
            conventions.leaves_out |= {
                part for part, text in parts.items() if text not in rendered.text
            }
            answers = "".join(text for _, text in _answer_iterations(rendered, turns))
            conventions.mixes_in_results = "zqresult" in answers
            if not conventions.mixes_in_results:
                _learn_edges(conventions, template, turns, wrapped, eos)
            return


def _with_a_call(quotes_arguments: bool) -> list[Turn]:
    arguments, id_ = {"zqkey": "zqvalue"}, "zqcall001"  # Mistral's ids have nine characters.
    own = json.dumps(arguments) if quotes_arguments else arguments
    call = {"type": "function", "id": id_, "function": {"name": "zqtool", "arguments": own}}
    result = _turn("tool", "zqresult", name="zqtool", tool_call_id=id_)
    return [_DIALOGUE[0], _turn("assistant", "", tool_calls=[call]), result, *_DIALOGUE[1:4]]


def _answer_iterations(rendered: Rendered, turns: list[Turn]) -> Iterator[tuple[int, str]]:
    for start, stop, number in rendered.iterations:
        if number is not None and turns[number]["role"] == "assistant":
            yield number, rendered.text[start:stop]


def _iterations_are_answers(rendered: Rendered, turns: list[Turn]) -> bool:
    """Return whether each answer's iteration has the answer's own text, and no other turn's."""
    iterations = list(_answer_iterations(rendered, turns))
    found = [
        (n, [each["content"] for each in turns if each["content"] in own]) for n, own in iterations
    ]
    answers = [n for n, each in enumerate(turns) if each["role"] == "assistant"]
    return found == [(n, [turns[n]["content"]]) for n in answers]


def _learn_edges(
    conventions: Conventions, template: Template, turns: list[Turn], tools: Any, eos: str | None
) -> None:
    rendered, footers = template.render(turns, tools), []
    for number, own in _answer_iterations(rendered, turns):
        if not (answer := turns[number]["content"]) or answer not in own:
            continue
        lead, _, footer = own.partition(answer)
        footers.append(footer.rstrip())
        # A template may write earlier turns otherwise once more have come, so they do not count.
        written = rendered.text.partition(answer)[0].rpartition(turns[number - 1]["content"])[2]
        prompt = _generation_prompt(template, turns[:number], tools)
        conventions.headers += _headers(conventions, lead, prompt, written)
    for footer in footers:
        # A model stops at eos. And what the last turn does without must belong to the next.
        end = footer[: footer.index(eos) + len(eos)] if eos and eos in footer else footer
        end = footers[-1] if footers[-1] and end.startswith(footers[-1]) else end
        conventions.overhangs |= {footer[len(end) :]} - {""}
        conventions.ends |= {end} - {""}
        conventions.is_open_ended |= not end


def _headers(conventions: Conventions, lead: str, prompt: str, written: str) -> list[str]:
    """Return what may stand before an answer, of which its iteration has written `lead` here.

    `prompt` and `written` are what follows the turn before: in the generation prompt, and up to
    this answer's content.
    """
    if not prompt:
        return [lead if lead.strip() else ""]
    # A reasoning model's prompt opens its reasoning too, which only some answers have.
    opening, tag, reasoning = prompt.partition(THINK)
    shared = len(commonprefix([opening, written]))  # noqa: RUF071
    header = lead[: max(len(lead) - len(written) + shared, 0)]
    if shared < len(opening):  # The two part ways, but the prompt may still end as the lead starts.
        ends = (lead[:stop] for stop in range(len(lead) + 1) if opening.endswith(lead[:stop]))
        header = max(header, *ends, key=len) or lead.partition(THINK)[0]
    if not tag:
        return [header]
    if THINK_END in reasoning:
        conventions.closed_reasoning = header + tag, reasoning[reasoning.index(THINK_END) :]
    # With no reasoning, two line ends follow the tag, and they make one token.
    whole = header + tag + reasoning
    return [header, whole, *[whole + "\n"] * (reasoning == "\n" and lead.startswith(whole + "\n"))]


def _generation_prompt(template: Template, history: list[Turn], tools: Any) -> str:
    """Return all that follows the last turn's content, or "" if there is no generation prompt."""
    with suppress(Unfit):
        prompt = template.render(history, tools, prompts=True).text
        if prompt != template.render(history, tools).text:
            return prompt.rpartition(history[-1]["content"])[2]
    return ""
