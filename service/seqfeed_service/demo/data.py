"""A toy translation job: sentences from the standard library's docstrings, and their Pig Latin."""

import ast
import gzip
import re
import sysconfig
from pathlib import Path

WEIGHTS = {"manuals": 0.3, "web": 0.7}
_SHARDS = 4
_COPIES = 5  # The library has some 10,000 sentences, and a window is 100,000 examples.
_HAS_DOCSTRING = (ast.Module, ast.ClassDef, ast.FunctionDef)
_JOB = f"""\
seed = 1

[fields.src]
tokenizer = "spm.model"
[fields.trg]
tokenizer = "spm.model"

[sources.manuals]
files = {{ src = "manuals.en.gz", trg = "manuals.pig.gz" }}
weight = {WEIGHTS["manuals"]}
[sources.web]
files = "web/*.tsv.gz"
columns = ["src", "trg"]
weight = {WEIGHTS["web"]}

[batch]
max_tokens = 4096
"""


def write_job(folder: Path) -> Path:
    """Write the corpora, a tokenizer and `train.toml` into `folder`."""
    import sentencepiece

    sentences = _sentences()
    pairs = [(each, _pig_latin(each)) for each in sentences]
    with (folder / "spm.model").open("wb") as model:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=(side for pair in pairs[::2] for side in pair),
            model_writer=model,
            vocab_size=2000,
            hard_vocab_limit=False,
            minloglevel=2,
        )
    manuals, web = pairs[::2] * 2 * _COPIES, pairs[1::2] * 2 * _COPIES
    _write(folder / "manuals.en.gz", [source for source, _ in manuals])
    _write(folder / "manuals.pig.gz", [target for _, target in manuals])
    (folder / "web").mkdir(exist_ok=True)
    for shard in range(_SHARDS):
        _write(folder / f"web/part{shard}.tsv.gz", ["\t".join(p) for p in web[shard::_SHARDS]])
    job = folder / "train.toml"
    job.write_text(_JOB)
    return job


def _sentences() -> list[str]:
    found: dict[str, None] = {}
    for path in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            text = isinstance(node, _HAS_DOCSTRING) and ast.get_docstring(node)
            for sentence in re.split(r"(?<=[.?!]) ", " ".join((text or "").split())):
                if 10 < len(sentence) < 300:
                    found[sentence] = None
    return list(found)


def _pig_latin(sentence: str) -> str:
    return re.sub(r"\b([b-df-hj-np-tv-z]*)([a-z]+)", r"\2\1ay", sentence.lower())


def _write(path: Path, lines: list[str]) -> None:
    path.write_bytes(gzip.compress("".join(f"{line}\n" for line in lines).encode(), 1))
