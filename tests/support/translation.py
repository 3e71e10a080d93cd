"""Aligned sentence pairs, and jobs over them."""

import random
import sys
from pathlib import Path

from typer.testing import CliRunner

from seqfeed_service.cli.main import app
from support.jobs import read_epoch, rows, write_job, write_jsonl
from support.models import WORDS, model_of

MT_TOOLS = Path(sys.prefix, "mt-tools/bin")
SIDES = ("src", "trg")
IN_WORDS = {"type": "word_alignment", "unit": "words"}


def pairs_of(text):
    return [list(map(int, pair.split("-"))) for pair in text.split()]


def as_text(pairs):
    return " ".join(f"{source}-{target}" for source, target in pairs)


def aligned_records(count, seed=0, words=WORDS):
    """Their links cross, some words have several, and some have none."""
    rng, records = random.Random(seed), []
    for number in range(count):
        src, trg = (rng.choices(words, k=rng.randint(3, 9)) for _ in SIDES)
        links = {(rng.randrange(len(src)), rng.randrange(len(trg))) for _ in src}
        texts = {"src": " ".join(src) + ".", "trg": " ".join(trg) + " ."}
        records.append(texts | {"links": as_text(sorted(links)), "doc": number // 5})
    return records


def model_file(folder, kind="unigram"):
    path = Path(folder, f"{kind}.{'json' if kind.startswith('hf') else 'model'}")
    path.write_bytes(model_of(kind))
    return str(path)


def noise(call, probability, fields=SIDES, **args):
    return {"call": call, "args": {"fields": list(fields), "probability": probability, **args}}


ALL_NOISE = [
    noise("copy_noise", 0.1),
    noise("drop_end_punctuation", 0.5),
    {"call": "casing", "args": {"fields": list(SIDES), "upper": 0.1}},
    noise("typos", 0.5, ["src"]),
    noise("terminology", 0.2, replace=0.3, augment=0.3),
]


def aligned_job(folder, records, side=None, links=None, source=None, name="train", **keys):
    """Both sides have the keys `side`, and are plain text without any."""
    fields = dict.fromkeys(SIDES, side or {}) | {"links": IN_WORDS | (links or {})}
    keys["fields"] = fields | keys.get("fields", {})
    sources = {"a": {"files": write_jsonl(Path(folder, "a.jsonl"), records), **(source or {})}}
    return write_job(folder, name, **{"sources": sources, "batch": {"max_rows": 16}} | keys)


def triples(job):
    """Each example's source, target and pairs, in stored order."""
    batches = read_epoch(job)
    return list(zip(*(rows(batches, name) for name in (*SIDES, "links")), strict=True))


def cat(*arguments):
    """The cells of each line that `seqfeed cat` writes."""
    result = CliRunner().invoke(app, ["cat", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return [line.split("\t") for line in result.stdout.split("\n")[:-1]]
