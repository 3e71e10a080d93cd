"""Renders the conversations of one field, and says which spans of each text are trained."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

from seqfeed_service.chat.answers import HOW_TO_MARK, AnswerFinder, Answers
from seqfeed_service.chat.loading import load_templates, unusable
from seqfeed_service.chat.probes import (
    CALLS,
    RESULTS,
    SYSTEM,
    THINK,
    THINK_END,
    TOOLS,
    Conventions,
    conventions_of,
)
from seqfeed_service.chat.template import Rendered, Span, Template
from seqfeed_service.chat.turns import Turn, tools_of, turns_of
from seqfeed_service.columns.types import Unfit
from seqfeed_service.job.chat import chat_columns, chat_items
from seqfeed_service.job.schema import Field
from seqfeed_service.tokenizers.base import Tokenizer
from seqfeed_service.util.findings import Finding

_ANSWERS, _UNENDED, _HIDDEN = "answers", "unended", "hidden"
_REASONING = "last answer's reasoning"  # Templates leave out that of earlier answers on purpose.
_PARTS = (SYSTEM, TOOLS, CALLS, RESULTS, _ANSWERS, _REASONING)
_LEFT_OUT = (
    "the template of field {subject!r} leaves out the %s of {found:,} conversations, and what is "
    "left of them is still trained; set template to one that writes that, or filter them out "
    "with where"
)
_WORDINGS = {part: _LEFT_OUT % part for part in _PARTS} | {
    CALLS: _LEFT_OUT % CALLS + ". An answer that was only a call teaches a model to say nothing",
    _UNENDED: "the template of field {subject!r} ends an answer with no special token in "
    "{found:,} conversations, so a model does not learn to stop there; check that it is made for "
    "this tokenizer, and that its marks take in that token. Setting eos ends the last answer alone",
    _HIDDEN: "the reasoning in {found:,} conversations is not trained, since the template of "
    "field {subject!r} has thinking off; set template to a copy that sets enable_thinking to true",
}


class Conversation(NamedTuple):
    text: str
    trained: list[Span]  # They are in order, and do not overlap.
    trains_eos: bool  # Whether a field's eos, which follows the text, is trained.


class Renderer:
    def __init__(self, name: str, field: Field, tokenizer: Tokenizer) -> None:
        assert field.chat
        self.columns = chat_columns(field.chat) + [field.tools or ""] * bool(field.tools)
        self._name, self._field, self._tokenizer = name, field, tokenizer
        self._items = chat_items(field.chat)
        self._noticed = Counter[str]()
        self._finders: dict[Template, AnswerFinder] = {}
        self._templates, fingerprint = load_templates(name, field, tokenizer)
        self._unusable = partial(unusable, name, field)
        self._roles = set[str]().union(*(each.texts for each in self._templates.values()))
        # Saved states hold a fingerprint of this, so for a given job it may never change.
        self.recipe = [field.chat, field.tools, field.train_on, fingerprint]

    def render(self, record: Mapping[str, Any]) -> Conversation:
        """Render a record that has all of `columns`. A bad one raises Unfit."""
        turns = turns_of(self._items, record, self._roles)
        tools = tools_of(record[self._field.tools]) if self._field.tools else None
        text, spans = self._with_template(turns, tools) if self._templates else self._plain(turns)
        if not text.isascii() and text.encode(errors="ignore").decode() != text:
            raise Unfit("its text has half of a surrogate pair, which is no character")
        if self._field.train_on == "all":
            return Conversation(text, [Span(0, len(text), None)], trains_eos=True)
        trained = self._chosen(spans, turns)
        is_last = bool(trained) and trained[-1].turn in (None, len(turns) - 1)
        return Conversation(text, trained, is_last and turns[-1]["role"] == "assistant")

    def take_findings(self) -> list[Finding]:
        """Return what was noticed since the last call."""
        noticed, self._noticed = self._noticed, Counter()
        return [Finding(_WORDINGS[what], self._name, count) for what, count in noticed.items()]

    def _chosen(self, spans: list[Span], turns: Sequence[Turn]) -> list[Span]:
        """Apply `train_on`, and the `weight` of 0 with which OpenAI's files exclude an answer."""
        answers = [number for number, turn in enumerate(turns) if turn["role"] == "assistant"]
        excluded = {number for number in answers if turns[number].get("weight", 1) == 0}
        if self._field.train_on == "last":
            excluded |= set(answers[:-1])
        if excluded and any(span.turn is None for span in spans):
            if len(spans) != len(answers):
                raise Unfit("its template's generation marks cannot be matched to its answers")
            spans = [span._replace(turn=n) for span, n in zip(spans, answers, strict=True)]
        return [span for span in spans if span.turn not in excluded]

    def _plain(self, turns: Sequence[Turn]) -> tuple[str, list[Span]]:
        texts = [turn["content"] for turn in turns]
        if not all(isinstance(text, str) for text in texts):
            raise Unfit("it has a tool's result that is no text")
        self._noticed.update({CALLS} & _parts_of(turns, None))
        edges = list(accumulate(map(len, texts), initial=0))
        answers = (number for number, turn in enumerate(turns) if turn["role"] == "assistant")
        return "".join(texts), [Span(edges[n], edges[n + 1], n) for n in answers]

    def _with_template(self, turns: list[Turn], tools: Any) -> tuple[str, list[Span]]:
        template = self._templates.get("tool_use" if tools else "", self._templates["default"])
        if (finder := self._finders.get(template)) is None:
            found = conventions_of(template, self._tokenizer.named_tokens.get("eos_token"))
            finder = self._finders[template] = AnswerFinder(found, self._tokenizer)
        conventions = finder.conventions
        rendered = template.render(*_as_expected(conventions, turns, tools))
        if conventions.leaves_out:
            self._noticed.update(conventions.leaves_out & _parts_of(turns, tools))
        if not (conventions.writes_text or str(turns[-1]["content"]) in rendered.text):
            raise self._unusable("it does not write the turns' content")
        self._noticed[_REASONING] += _reasoning_of(turns[-1]) not in rendered.text
        if self._field.train_on == "all":
            return rendered.text, []
        answers = (
            finder.marked_in(rendered)
            if template.is_marked
            else self._found(finder, rendered, turns)
        )
        ended_by_eos = {len(turns) - 1, None} if self._field.eos else set()
        self._noticed[_UNENDED] += bool(answers.unended - ended_by_eos)
        return rendered.text, answers.spans

    def _found(self, finder: AnswerFinder, rendered: Rendered, turns: Sequence[Turn]) -> Answers:
        if not finder.conventions.finds_answers:
            raise self._unusable(
                "its answers cannot be found, since it does not write each while a loop is at that "
                f"message; {HOW_TO_MARK}"
            )
        answers = finder.answers_in(rendered, turns)
        count = sum(turn["role"] == "assistant" for turn in turns)
        self._noticed[_ANSWERS] += len({span.turn for span in answers.spans}) < count
        self._noticed[_HIDDEN] += answers.hides_reasoning
        return answers


def _as_expected(conventions: Conventions, turns: list[Turn], tools: Any) -> tuple[list[Turn], Any]:
    """Give tools and calls the form that this template needs. The turns are changed in place."""
    if tools and conventions.wraps_tools:
        tools = [t if "function" in t else {"type": "function", "function": t} for t in tools]
    for turn in turns if conventions.quotes_arguments else ():
        for function in (call["function"] for call in turn.get("tool_calls", ())):
            function["arguments"] = json.dumps(function["arguments"], ensure_ascii=False)
    return turns, tools


def _reasoning_of(turn: Turn) -> str:
    """Return the start of an answer's reasoning, wherever the turn keeps that."""
    if turn["role"] != "assistant":
        return ""
    before, tag, _ = turn["content"].partition(THINK_END)
    forms = (turn.get(key) for key in ("reasoning_content", "thinking", "reasoning"))
    found = next((each for each in forms if isinstance(each, str)), before if tag else "")
    start: str = found.rpartition(THINK)[2].strip().partition("\n")[0].strip()
    return start


def _parts_of(turns: Sequence[Turn], tools: Any) -> set[str]:
    roles = {turn["role"] for turn in turns}
    parts = {SYSTEM: "system" in roles, RESULTS: "tool" in roles, TOOLS: tools}
    parts[CALLS] = any("tool_calls" in turn for turn in turns)
    return {part for part, is_there in parts.items() if is_there}
