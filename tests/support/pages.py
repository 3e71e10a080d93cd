"""The manual's pages, and the fenced blocks on them. CONTRIBUTING.md explains the marks."""

import re
import textwrap
from typing import NamedTuple

from support.jobs import ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
_BLOCK = re.compile(
    r"^(?: *<!-- (?P<mark>[^\n]*?) -->\n+)?"
    r"(?P<fence> *(?:```+|~~~+))(?P<language>\w*)(?P<options>[^\n]*)\n(?P<code>.*?)^(?P=fence)$",
    re.M | re.S,
)
_MARKS = {
    "figure": "figure",
    "excerpt": r"from (\S+)",
    "elsewhere": r"(?:all )?run by (\S+)",
    "not run": r"not run: (.+)",
}


class Block(NamedTuple):
    """`kind` is a key of `_MARKS`, "output", "file", "run", or None if nothing accounts for it."""

    place: str
    language: str
    code: str
    kind: str | None
    detail: str | None  # This is a mark's path or reason, or the name of a file to save.


def blocks_of(page):
    text = page.read_text()
    whole_page = re.search(r"^<!-- (all run by \S+) -->", text, re.M)
    for found in _BLOCK.finditer(text):
        line = text.count("\n", 0, found.start("fence")) + 1
        title = re.search(r'title="(.*?)"', found["options"])
        mark = found["mark"] or (whole_page and whole_page[1])
        kind = _kind(found["language"], title and title[1], mark)
        yield Block(f"{page.name}:{line}", found["language"], textwrap.dedent(found["code"]), *kind)


def _kind(language, title, mark):
    for kind, pattern in _MARKS.items():
        if found := re.fullmatch(pattern, mark or ""):
            return kind, found[found.lastindex or 0]
    if title == "Output":
        return "output", None
    if title:
        return "file" if re.fullmatch(r"[\w./-]+", title) else None, title
    return "run" if language in ("python", "sh", "toml") else None, None


def prose_of(page):
    return _BLOCK.sub("", page.read_text())


def sections_of(page):
    """From each heading of the second level to all that stands under it."""
    _, *parts = re.split(r"^## (.*)\n", page.read_text(), flags=re.M)
    return dict(zip(parts[::2], parts[1::2], strict=True))
