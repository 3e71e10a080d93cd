"""Decides whether a table's first row is its header, and names the columns if it is not."""

import re

from seqfeed_service.init.corpus import SIDES
from seqfeed_service.init.draft import Line, Table
from seqfeed_service.init.names import SOURCE_WORDS, TARGET_WORDS, is_language, words
from seqfeed_service.init.sample import Column, content_of
from seqfeed_service.util.messages import quoted

_COLUMN_WORDS = {*SOURCE_WORDS, *TARGET_WORDS, "id", "text", "sentence", "content", "label"}
_COLUMN_WORDS |= {"path", "file", "audio", "speaker", "transcript", "prompt", "question", "answer"}
_COLUMN_WORDS |= {"instruction", "response", "messages", "chosen", "title", "name", "score"}
_USES = {"src": "the source", "trg": "the target", "audio": "the audio", "text": "the text"}
_USES |= {"label": "its class", "messages": "the conversation"}
_NAME = re.compile(r"#? ?[^\W\d][\w./()-]*( [\w./()-]+){0,2}(?<!\.)")


def find_columns(columns: list[Column], title_lines: int) -> Table:
    """Return the key `columns`, or under "files" what is assumed of a header.

    `columns` were read with the first row as data.
    """
    first = [each.values[0].strip() for each in columns]
    below = [Column(each.name, each.values[1:]) for each in columns]
    row = quoted(cell[:30] for cell in first[:6]) + " and so on" * (len(first) > 6)
    if _is_header(first, below):
        said = f"The first row, {row}, is taken for the header. If it is data, set columns."
        return {"files": Line(None).assuming(said)}
    names = _names(columns)
    said = (
        f"The first row, {row}, is taken for data. If it is a header, add skip_rows = "
        f"{title_lines + 1}."
    )
    return {"columns": Line(names).assuming(said, *_uses(names, columns))}


def _uses(names: list[str], columns: list[Column]) -> list[str]:
    known = [f"column {n} for {_USES[name]}" for n, name in enumerate(names, 1) if name in _USES]
    if not known or len(names) == 1:
        return []
    said = [f"This takes {' and '.join(known)}. To take others, move those names."]
    if unused := [name for name in names if re.fullmatch(r"column\d+", name)]:
        said.append(f"These columns are not used, and you may rename them: {quoted(unused)}.")
    if "audio" in names and sum(each.holds == "numeral" for each in columns) > 1:
        said.append(
            "Each recording is taken whole. If columns tell where a clip lies in it, name them in "
            "the audio field's offset, and its end or duration."
        )
    return said


def _is_header(first: list[str], below: list[Column]) -> bool:
    named = [(cell, column) for cell, column in zip(first, below, strict=True) if cell]
    if any(content_of(cell) != "text" or cell in column.values[:100] for cell, column in named):
        # A header may come again where files were joined, but then all of it does.
        rows = zip(*(column.values for column in below), strict=True)
        is_repeated = any([cell.strip() for cell in row] == first for row in rows)
        return is_repeated and all(set(words(cell)) & _COLUMN_WORDS for cell, _ in named)
    if any(column.holds in ("numeral", "audio", "turns") for _, column in named):
        return True
    if not all(_NAME.fullmatch(cell) for cell, _ in named):
        return False
    if any(set(words(cell)) & _COLUMN_WORDS for cell, _ in named):
        return True
    if all(is_language(cell) for cell, _ in named):
        return True
    prose = [cell for cell, column in named if column.is_prose]
    return bool(prose) and all(" " not in cell and cell.isascii() for cell in prose)


def _names(columns: list[Column]) -> list[str]:
    """Give the columns whose use can be guessed the names that the other guesses look for."""
    texts = [each for each in columns if each.holds == "text"]
    prose = [each for each in texts if each.is_prose]
    names: dict[str, str] = {}
    if audio := [each for each in columns if each.holds == "audio"]:
        names = {audio[0].name: "audio"} | {each.name: "text" for each in (prose or texts)[-1:]}
    elif turns := [each for each in columns if each.holds == "turns"]:
        names = {turns[0].name: "messages"}
    elif len(prose) > 1 or (
        len(texts) == 2 and not prose and texts[0].is_class == texts[1].is_class
    ):
        names = {each.name: side for each, side in zip(prose or texts, SIDES, strict=False)}
    elif own := prose or texts:
        classes = [each for each in columns if each.is_class and each is not own[0]]
        names = {own[0].name: "text"} | {each.name: "label" for each in classes[:1]}
    return [names.get(each.name, each.name) for each in columns]
