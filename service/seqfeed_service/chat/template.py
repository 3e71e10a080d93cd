"""A chat template, which renders as transformers' does and also tells what wrote each character.

The template's syntax tree gets a mark at the start of each iteration of every loop, after every
loop, and around each `generation` block. A mark is an empty string, so it cannot change the text.
It comes out of Jinja as a chunk of its own, which shows where it stands. So one rendering says
which turn's iteration wrote what, whatever the turns hold and whatever the template does to them.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple, NoReturn, Self

import jinja2
from jinja2 import nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer

from seqfeed_service.chat.turns import Turn
from seqfeed_service.columns.types import Unfit
from seqfeed_service.formats.records import TEXT_BYTES_MAX

# Templates that print today's date get this one, which is Llama 3's own default.
TODAY = datetime(2024, 7, 26)
_MARK = "seqfeed_mark"
_ITERATION, _LOOP_END, _GENERATION, _GENERATION_END = range(4)
# Jinja joins what these write before it passes that on, and the marks in it are lost.
_JOINING = (nodes.Macro, nodes.AssignBlock, nodes.FilterBlock, nodes.CallBlock)


class Span(NamedTuple):
    start: int
    stop: int
    turn: int | None  # The number of the turn in whose iteration it was written.


class Rendered(NamedTuple):
    text: str
    iterations: list[Span]  # None of them is empty, and each has a turn.
    generations: list[Span]


class Template:
    def __init__(self, source: str, special_tokens: Mapping[str, str]) -> None:
        """Raise a ValueError that says why, if the source is no usable template."""
        self.takes_parts = False  # Models that also see images want each text in a list of parts.
        environment = _environment()
        try:
            tree = environment.parse(source)
            self.is_marked = any(_generation_marks(tree))
            if any(any(_generation_marks(each)) for each in tree.find_all(_JOINING)):
                raise ValueError("it has generation marks within a macro or a set; move them out")
            self.names = {each.name for each in tree.find_all(nodes.Name)}
            constants = (each.value for each in tree.find_all(nodes.Const))
            self.texts = {each for each in constants if isinstance(each, str)}
            marked = _MarkLoops().visit(tree).set_environment(environment)
            self._template = environment.from_string(marked, dict(special_tokens))
        except jinja2.TemplateSyntaxError as fault:
            raise ValueError(f"line {fault.lineno}: {fault.message}") from None
        except (RecursionError, SyntaxError):
            raise ValueError("it is nested too deeply") from None

    def render(self, turns: Sequence[Turn], tools: Any, *, prompts: bool = False) -> Rendered:
        """With `prompts`, the text ends in the generation prompt. A fault raises Unfit."""
        if self.takes_parts:
            turns = [turn | {"content": _as_parts(turn["content"])} for turn in turns]
        chunks = self._template.generate(
            messages=turns, tools=tools, documents=None, add_generation_prompt=prompts
        )
        try:
            return _collected(chunks, turns)
        except (Unfit, MemoryError):
            raise
        except Exception as fault:  # A template can make any of Python's errors happen.
            is_meant = type(fault) is jinja2.TemplateError
            why = str(fault) if is_meant else f"{type(fault).__name__}: {fault}"
            raise Unfit(f"the template raised an error: {why[:500]}") from None


def _as_parts(content: Any) -> Any:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


class _Mark(str):
    kind: int
    loop: int
    item: object

    def __str__(self) -> Self:  # Jinja calls `str` on all that it writes.
        return self


def _collected(chunks: Iterator[str], turns: Sequence[Turn]) -> Rendered:
    texts, iterations, generations = list[str](), list[Span](), list[Span]()
    numbers = {id(turn): number for number, turn in enumerate(turns)}
    loops: dict[int, int] = {}  # The open loops over turns, the innermost last, with their turns.
    length = since = 0
    turn = generation = None
    for chunk in chunks:
        if type(chunk) is not _Mark:
            texts.append(chunk)
            if (length := length + len(chunk)) > TEXT_BYTES_MAX:
                raise Unfit(f"its text is over {TEXT_BYTES_MAX:,} characters, which is the limit")
        elif chunk.kind == _GENERATION:
            generation = generation or Span(length, length, turn)
        elif chunk.kind == _GENERATION_END and generation:
            generations.append(generation._replace(stop=length))
            generation = None
        elif chunk.loop in loops or (type(chunk.item) is dict and "role" in chunk.item):
            if turn is not None and length > since:
                goes_on = iterations and iterations[-1][1:] == (since, turn)
                iterations.append(Span(iterations.pop().start if goes_on else since, length, turn))
            number, first = numbers.get(id(chunk.item)), loops.pop(chunk.loop, -1) + 1
            if number is not None or (number := _original(chunk.item, turns, first)) is not None:
                loops[chunk.loop] = number
            turn, since = next(reversed(loops.values()), None), length
    return Rendered("".join(texts), iterations, generations)


def _original(copy: object, turns: Sequence[Turn], first: int) -> int | None:
    """Find the turn, from `first` on, that a template has copied.

    Mistral's merge the turns of one role that follow each other, and then the last one counts.
    """
    if not isinstance(copy, dict):
        return None
    found = None
    for number in range(first, len(turns)):
        if turns[number]["role"] == copy.get("role"):
            found = number
            if turns[number]["content"] == copy.get("content"):
                break
        elif found is not None:
            break
    return found


@jinja2.pass_context  # Jinja would else call it once while compiling, and keep the plain text.
def _mark(_: object, item: object, kind: int, loop: int) -> _Mark:
    mark = _Mark()
    mark.kind, mark.loop, mark.item = kind, loop, item
    return mark


def _marking(kind: int, line: int, loop: int = -1, item: nodes.Expr | None = None) -> nodes.Node:
    arguments = [nodes.Const(kind), nodes.Const(loop)]
    call = nodes.Filter(item or nodes.Const(None), _MARK, arguments, [], None, None)
    return nodes.Output([call]).set_lineno(line)


def _generation_marks(tree: nodes.Node) -> Iterator[bool]:
    """Until its loops are marked, a tree has no other marks."""
    return (each.name == _MARK for each in tree.find_all(nodes.Filter))


class _MarkLoops(NodeTransformer):
    def __init__(self) -> None:
        self._loops = 0

    def visit_For(self, loop: nodes.For) -> list[nodes.Node]:
        self.generic_visit(loop)
        if not isinstance(loop.target, nodes.Name):
            return [loop]
        self._loops += 1
        item = nodes.Name(loop.target.name, "load")
        loop.body.insert(0, _marking(_ITERATION, loop.lineno, self._loops, item))
        return [loop, _marking(_LOOP_END, loop.lineno, self._loops)]


class _Generation(Extension):
    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> list[nodes.Node]:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        # In transformers, a variable that is set inside the block is not seen outside.
        scope = nodes.With([], [], body).set_lineno(line)
        return [_marking(_GENERATION, line), scope, _marking(_GENERATION_END, line)]


def _environment() -> jinja2.Environment:
    def raise_exception(message: str) -> NoReturn:
        raise jinja2.TemplateError(message)

    def tojson(
        value: Any,
        ensure_ascii: bool = False,
        indent: int | None = None,
        separators: tuple[str, str] | None = None,
        sort_keys: bool = False,
    ) -> str:
        layout: dict[str, Any] = {"indent": indent, "separators": separators}
        return json.dumps(value, ensure_ascii=ensure_ascii, sort_keys=sort_keys, **layout)

    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, loopcontrols]
    )
    environment.filters |= {"tojson": tojson, _MARK: _mark}
    environment.globals |= {"raise_exception": raise_exception, "strftime_now": TODAY.strftime}
    del environment.filters["random"], environment.globals["lipsum"]  # They cannot be seeded.
    return environment
