"""Real text of which nothing comes twice, since repeats would flatter any cache of words.

It is a JSONL file of documents, each with a `text`, and then the source files of Python's library
and of the installed packages. If those are too few, there is less text than was asked for.
"""

import json
import random
import sysconfig
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

import pyarrow as pa

_FILE_BYTES_MAX = 1 << 20
_LINE_CHARACTERS = range(40, 200)


def read_documents(path: Path) -> list[str]:
    with pa.input_stream(path) as file:
        records = [json.loads(line) for line in file.read().splitlines() if line.strip()]
    if not (texts := [record["text"] for record in records if record.get("text")]):
        raise SystemExit(f'{path} has no line with a "text"')
    return texts


def distinct_texts(documents: Path, size_bytes: float) -> list[str]:
    texts = []
    for text in _first_of_each(read_documents(documents), _source_files()):
        if size_bytes <= 0:
            break
        texts.append(text)
        size_bytes -= len(text.encode())
    return random.Random(0).sample(texts, len(texts))


def distinct_lines(sentences: Iterable[str], count: int) -> list[str]:
    """Return the sentences, and then lines of the source files that are about as long."""
    lines = (" ".join(line.split()) for text in _source_files() for line in text.splitlines())
    fitting = (line for line in lines if len(line) in _LINE_CHARACTERS and line.isprintable())
    found = list(islice(_first_of_each(sentences, fitting), count))
    return random.Random(0).sample(found, len(found))


def megabytes(texts: Sequence[str]) -> float:
    return sum(len(text.encode()) for text in texts) / 1e6


def _first_of_each(*texts: Iterable[str]) -> Iterator[str]:
    seen = {""}
    for text in (text for each in texts for text in each):
        if text not in seen:
            seen.add(text)
            yield text


def _source_files() -> Iterator[str]:
    for folder in map(sysconfig.get_path, ("stdlib", "purelib")):
        for path in sorted(Path(folder).rglob("*.py")):
            if path.is_file() and path.stat().st_size <= _FILE_BYTES_MAX:
                yield path.read_text(errors="replace")
