"""Finds which line-parallel files belong together."""

import re
from collections.abc import Mapping

from seqfeed.errors import JobError
from seqfeed_service.files.listing import File

_Words = frozenset[int | str]


def matched_sets(by_column: Mapping[str, list[File]], *, as_listed: bool) -> list[list[File]]:
    """Return sets that each have one file of every column, in the first column's order.

    Unless `as_listed`, files are matched by the words in their names. Name order alone would cross
    them: news.de comes before news.dev.de, but news.en after news.dev.en.
    """
    columns = list(by_column.values())
    if len(set(map(len, columns))) > 1:
        counts = " and ".join(f"{len(files)} for {column}" for column, files in by_column.items())
        raise JobError(f"line-parallel files come in sets, but there are {counts}")
    if not as_listed:
        first, *others = _telling_words(columns)
        for number, own in enumerate(others, 1):
            if own != first:
                columns[number] = _reordered(columns[number], own, columns[0], first)
    return [list(files) for files in zip(*columns, strict=True)]


def _telling_words(columns: list[list[File]]) -> list[list[_Words]]:
    """Return each path's words, less those that a whole column shares, such as its language."""
    words = [[_words(file.path) for file in files] for files in columns]
    common = frozenset[int | str]().union(*(frozenset.intersection(*own) for own in words))
    return [[each - common for each in own] for own in words]


def _words(path: str) -> _Words:
    found = re.findall(r"[0-9]+|[^\W0-9_]+", path.casefold())
    return frozenset(int(word) if word.isdecimal() else word for word in found)


def _reordered(
    files: list[File], words: list[_Words], leaders: list[File], wanted: list[_Words]
) -> list[File]:
    left, ordered = dict(zip(words, files, strict=True)), []
    for leader, own in zip(leaders, wanted, strict=True):
        if own not in left:
            raise JobError(
                f"the names do not tell which file is line-parallel to {leader.path}; name the "
                "files alike, or list each column's files one by one, in the same order"
            )
        ordered.append(left.pop(own))
    return ordered
