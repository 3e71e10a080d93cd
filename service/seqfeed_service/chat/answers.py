"""Finds the answers in a rendered conversation, also if its template does not mark them."""

from collections.abc import Sequence
from functools import cached_property
from os.path import commonprefix
from typing import NamedTuple

from seqfeed_service.chat.probes import Conventions
from seqfeed_service.chat.template import Rendered, Span
from seqfeed_service.chat.turns import Turn
from seqfeed_service.columns.types import Unfit
from seqfeed_service.tokenizers.base import Tokenizer

HOW_TO_MARK = (
    "set template to a copy that has {% generation %} and {% endgeneration %} around each answer "
    "and the token that ends it"
)
_BLANKS_MAX = 16


class Answers(NamedTuple):
    spans: list[Span]
    unended: set[int | None]  # No special token ends the answers with these numbers.
    hides_reasoning: bool  # Some reasoning stands where the generation prompt has none.


class AnswerFinder:
    def __init__(self, conventions: Conventions, tokenizer: Tokenizer) -> None:
        self.conventions = conventions
        self._tokenizer = tokenizer
        self._eos = tokenizer.named_tokens.get("eos_token")
        self._ends = tuple(conventions.ends)
        self._last_marker = ""

    def marked_in(self, rendered: Rendered) -> Answers:
        """A template may mark one answer in several spans, and then the last has its end."""
        texts = ((turn, rendered.text[start:stop]) for start, stop, turn in rendered.generations)
        lasts = {turn: text for turn, text in texts if text.strip()}
        unended = {turn for turn, text in lasts.items() if not self._ends_in_marker(text)}
        return Answers(rendered.generations, unended, hides_reasoning=False)

    def answers_in(self, rendered: Rendered, turns: Sequence[Turn]) -> Answers:
        text, hides_reasoning = rendered.text, False
        spans, unended = list[Span](), set[int | None]()
        if self.conventions.mixes_in_results and any(turn["role"] == "tool" for turn in turns):
            raise Unfit(f"the template writes tool results within an answer; {HOW_TO_MARK}")
        for start, stop, number in rendered.iterations:
            if number is None or turns[number]["role"] != "assistant":
                continue
            own = text[start:stop]
            header, reasoning = self._header_length(own, turns[number]), self._past_reasoning(own)
            hides_reasoning |= bool(own[header:reasoning].strip())
            header = max(header, reasoning)
            end = self._end(text, start + header, stop)
            if end is None or not self._ends_in_marker(text[start:end]):
                unended.add(number)
            spans.append(Span(start + header, end or stop, number))
        return Answers(spans, unended, hides_reasoning)

    def _header_length(self, own: str, turn: Turn) -> int:
        headers = self.conventions.headers
        for header in headers:
            if own.startswith(header):
                return len(header)
        # A part of the header varies, such as a name. The answer's text still shows its start.
        if (content := turn["content"].strip()) and own.count(content) == 1:
            return own.index(content)
        if not content:  # Before a tool call, or the answer's end, the header may stop early.
            return max(len(commonprefix([own, header])) for header in headers)  # noqa: RUF071
        raise Unfit(f"the template starts answers in ways that cannot be told apart; {HOW_TO_MARK}")

    def _past_reasoning(self, own: str) -> int:
        """Return where the reasoning ends, if the generation prompt closes it, and else 0."""
        opening, closing = self.conventions.closed_reasoning or ("", "")
        is_closed = closing and own.startswith(opening) and closing in own
        return own.index(closing) + len(closing) if is_closed else 0

    def _end(self, text: str, start: int, stop: int) -> int | None:
        """Return where the token ends that ends an answer, whose iteration ends at `stop`."""
        answer = text[start:stop].rstrip()
        for overhang in self.conventions.overhangs:
            answer = answer.removesuffix(overhang)
        following = text[stop : stop + _BLANKS_MAX]
        after = stop + len(following) - len(following.lstrip())
        # Phi's templates end each answer with one token, and then the whole text with eos.
        if self._eos and text.startswith(self._eos, after) and not answer.endswith(self._eos):
            return after + len(self._eos)
        if answer.endswith(self._ends) or not self.conventions.is_open_ended:
            return start + len(answer)
        marker = next((each for each in self._added_tokens if text.startswith(each, after)), None)
        return None if marker is None else after + len(marker)

    def _ends_in_marker(self, text: str) -> bool:
        """Without added tokens, as with bytes, any text may be what ends a turn."""
        text = text.rstrip()
        if not (self._last_marker and text.endswith(self._last_marker)):
            self._last_marker = next(filter(text.endswith, self._added_tokens), "")
        return bool(self._last_marker or not self._added_tokens)

    @cached_property
    def _added_tokens(self) -> list[str]:
        return sorted(self._tokenizer.added_tokens(), key=len, reverse=True)
