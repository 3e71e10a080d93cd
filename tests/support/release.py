"""The first release: its source, and one job for each of its features.

The data is made by arithmetic alone, so that it is the same bytes on every machine. Neither the
jobs nor their data may change: `tests/release/stored` holds what the release made of them.
"""

import gzip
import hashlib
import json
import os
import shutil
import subprocess
import wave
from itertools import islice
from pathlib import Path

import numpy as np
import pytest

from support.containers import write_texts
from support.jobs import ROOT, write_job, write_jsonl

COMMIT = "5737001"
STORED = ROOT / "tests/release/stored"

_WORDS = [
    *("the", "a", "train", "river", "station", "morning", "evening", "leaves", "arrives", "late"),
    *("early", "green", "old", "bridge", "over", "under", "near", "we", "they", "see", "hear"),
]
_FUNCTIONS = """
import numpy as np

def thin(example, context):
    return example | {"x": example["x"][: 1 + int(context.rng.random() * len(example["x"]))]}

def mark(example, context):
    return example | {"x": example["x"] + int(context.rng.random() * 1000)}

def lose(record, context):
    return record if context.rng.random() < 0.9 else None

def number(record, context):
    return record | {"n": context.id}

def neighbours(examples, context):
    return [[n, n + 1] for n in range(0, len(examples) - 1, 2)]

def merge(parts, context):
    return {"x": np.concatenate([part["x"] for part in parts[::-1]])}

def collate(rows):
    return {"sums": np.array([int(row["x"].sum()) for row in rows])}
"""


def unpack_release(folder):
    """The environment in which Python imports the release in place of this checkout."""
    archive = subprocess.run(
        ["git", "archive", COMMIT, "client", "service"], cwd=ROOT, capture_output=True
    )
    if archive.returncode:
        pytest.skip(f"this checkout's history lacks the release, {COMMIT}")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    paths = (Path(folder, "client"), Path(folder, "service"), ROOT / "tests")
    return os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths))}


def _ids(a=None, b=None, batch=None, **keys):
    """Over lists of ids. The two sources are above and below the size of a whole shuffle."""
    sources = {"a": {"files": "a.jsonl"} | (a or {}), "b": {"files": "b.jsonl"} | (b or {})}
    batch = {"max_tokens": 1500, "window": 2000} | (batch or {})
    batch = {key: value for key, value in batch.items() if value is not None}
    return {"fields": {"x": {}}, "sources": sources, "batch": batch} | keys


def _pairs(src, trg=None, source=None, fields=None, **keys):
    return {
        "fields": {"src": src, "trg": trg or src} | (fields or {}),
        "sources": {"pairs": {"files": "pairs.tsv"} | (source or {})},
        "batch": {"max_tokens": 400, "window": 150},
    } | keys


def _speech(audio=None, fields=None, **keys):
    return {
        "fields": {"audio": {"type": "audio"} | (audio or {})} | (fields or {}),
        "sources": {"clips": {"files": "clips.jsonl"}},
        "batch": {"max_tokens": 20_000, "window": 16},
    } | keys


def _endless(files, batch, **keys):
    """With the default window, and an epoch that is longer than any window."""
    source = {"a": {"files": files}}
    return {"epoch_size": 10**8, "fields": {"x": {}}, "sources": source, "batch": batch} | keys


def _large(files, **keys):
    """Under `shuffle_span`, the stream shows where each block of the cache ends."""
    source = {"large": {"files": files, "shuffle_span": 1}}
    return {
        "fields": {"n": {"dtype": "int64"}},
        "sources": source,
        "batch": {"max_rows": 99},
    } | keys


_PIECES, _WORD_LIST = {"tokenizer": "pieces.model"}, {"tokenizer": "words.yml"}
_FRAMES = {"type": "ints", "follows": "audio", "stride": 100, "max_mismatch": 99}
_TAGGED = {"x": {}, "tags": {"follows": "x"}}
_KEYED, _ROWS_ONLY = {"key": "key"}, {"max_tokens": None, "max_rows": 50}
_THIN, _PACK = [{"call": "mine:thin"}], {"field": "x", "length": 32}

# Two whole epochs of each are pinned, and a state from the middle of the first.
JOBS = {
    "plain": _ids(),
    "every column": _ids(fields={}),
    "stored": _ids(order="stored"),
    "reverse": _ids(order="reverse"),
    "sorted": _ids(order="sorted"),
    "sorted in reverse": _ids(order="sorted_reverse", batch={"shuffle": True}),
    "laplace": _ids(order="laplace", laplace_bin=100),
    "epoch size": _ids(epoch_size=3001),
    "partitioned": _ids(partition_epoch=3),
    "evaluate": _ids(evaluate=True),
    "weights": _ids({"weight": 0.7}, {"weight": 0.3, "draw": "stored"}),
    "weights by tokens": _ids({"weight": 1}, {"weight": 2}, mix={"by": "x"}),
    "repeat": _ids({"repeat": 0.5}, {"repeat": 2.5}),
    "temperature": _ids(mix={"temperature": 3}),
    "sizes": _ids(mix={"sizes": "truncate_to_least"}),
    "schedule": _ids(
        {"weight": 1},
        {"weight": 1},
        mix={
            "schedule": [{"after": 900, "weights": {"b": 0.1}}, {"after": 7000, "temperature": 2}]
        },
    ),
    "polling": _ids(b={"fields": {"x": {"pad": 9}}}, mix={"mode": "polling"}),
    "sequential": _ids(mix={"mode": "sequential"}),
    "split": _ids({"split": [0.1, 0.8]}),
    "keys": _ids(_KEYED | {"unique_keys": True}, _KEYED | {"keep_keys": "keys.txt"}),
    "limits": _ids(fields={"x": {"min_length": 3, "max_length": 30, "bos": 1, "eos": 2}}),
    "crop": _ids(fields=_TAGGED | {"x": {"max_length": 9, "too_long": "crop", "eos": 2}}),
    "rows": _ids(batch=_ROWS_ONLY | {"drop_last": True}),
    "unpadded": _ids(batch={"max_tokens": None, "max_unpadded_tokens": 300, "pad_multiple": 8}),
    "fit": _ids(batch={"max_tokens": None, "fit": [[8, 60], [20, 25], [40, 9]]}),
    "shapes": _ids(batch={"shapes": [8, 16, 40]}),
    "unbalanced": _ids(batch={"balance": False, "sort": False, "shuffle": False}),
    "collate": _ids(batch={"collate": "mine:collate"}),
    "prepare": _ids(
        fields={"x": {}, "n": {}}, prepare=[{"call": "mine:lose"}, {"call": "mine:number"}]
    ),
    "example transform": _ids(transform=_THIN),
    "row transform": _ids(transform=[{"call": "mine:mark", "stage": "row"}]),
    "concat": _ids(concat={"max_segments": 3, "max_length": 50}),
    "concat with edits": _ids(
        fields={"x": {"eos": 2}, "speaker": {}},
        concat={"same": "speaker", "fields": {"x": {"strip_last": 2, "separator": [7, 8]}}},
    ),
    "concat of groups": _ids(b=_KEYED, concat={"sources": ["b"], "groups": "groups.txt"}),
    "concat by functions": _ids(concat={"choose": "mine:neighbours", "merge": "mine:merge"}),
    "chunk": _ids(fields=_TAGGED, chunk={"field": "x", "length": 8, "hop": 6, "min_length": 2}),
    "random chunk": _ids(chunk={"field": "x", "length": 8, "pick": "random"}),
    "pack": _ids(fields=_TAGGED, pack=_PACK),
    "pack with overlap": _ids(pack=_PACK | {"overlap": 5, "max_segments": 3}),
    "best fit": _ids(pack=_PACK | {"split": False}),
    "pieces": _pairs(_PIECES | {"bos": True}, source={"max_length_ratio": 2}, sort_by=["trg"]),
    "sampled pieces": _pairs(
        _PIECES | {"online": True, "sampling": 0.2},
        transform=[{"call": "casing", "args": {"fields": ["src", "trg"], "upper": 0.3}}],
    ),
    "tokenizer.json": _pairs({"tokenizer": "tokenizer.json"}, {"tokenizer": "bytes"}),
    "words and alignments": _pairs(
        _WORD_LIST | {"prefix": "we"}, fields={"links": {"type": "word_alignment"}}
    ),
    "parallel files": _pairs(_PIECES, source={"files": {"src": "pairs.en", "trg": "pairs.de"}}),
    "join": _pairs(
        _PIECES,
        source=_KEYED | {"join": [{"files": "scores.csv", "key": "key", "missing": "drop"}]},
        fields={"score": {"dtype": "float32"}},
    ),
    "bad records": _ids(b={"files": "bad.jsonl"}, on_error="skip"),
    "audio": _speech({"max_length": 2500, "too_long": "crop"}),
    "frame labels": _speech({"speeds": [0.9, 1.1]}, {"phones": _FRAMES}, concat={}),
    "features": _speech(
        {"sample_rate": 8000},
        transform=[{"call": c, "args": {"field": "audio"}} for c in ("fbank", "spec_augment")],
    ),
}
# Only the first batches of these are pinned, and no state.
LARGE_JOBS = {
    "window of examples": _endless("b.jsonl", {"max_tokens": 512}),
    "window of steps": _endless("b.jsonl", {"max_rows": 3000}),
    "window of bytes": _endless("long.jsonl", {"max_rows": 4}),
    "window of two steps": _endless("long.jsonl", {"max_rows": 1100}, transform=_THIN),
    "window through Python": _endless("b.jsonl", {"max_tokens": 512}, transform=_THIN),
    "window of bytes through Python": _endless("long.jsonl", {"max_rows": 4}, transform=_THIN),
    "window of packed tokens": _endless(
        "long.jsonl", {"max_rows": 4}, pack=_PACK | {"length": 999}
    ),
    "blocks": _large("large/*.tsv"),
    "blocks of a compressed file": _large("large/all.jsonl.gz"),
    "blocks under prepare": _large("large/*.tsv", prepare=[{"call": "mine:lose"}]),
}
# The release read these.
FORMATS = "text tsv csv jsonl parquet arrow tfrecord webdataset hdf oggzip lmdb recordio".split()  # noqa: SIM905
# The last bits of resampled audio and of features differ between machines.
_INEXACT = ("frame labels", "features")


def write_data(folder):
    """All that `JOBS` read."""
    (folder / "mine.py").write_text(_FUNCTIONS)
    for name in ("pieces.model", "tokenizer.json", "tokenizer_config.json"):
        shutil.copy(STORED / name, folder)
    for source, count in (("a", 5000), ("b", 300)):
        records = [
            {"x": [n + 3] * (size := 1 + n * n % 37), "tags": [n % 5] * size}
            | {"key": f"k{n % 4000}", "speaker": n % 3}
            for n in range(count)
        ]
        write_jsonl(folder / f"{source}.jsonl", records)
    (folder / "bad.jsonl").write_text('{"x": [1]}\n{"x": [2\n{"x": null}\n{"x": [4, 4]}\n')
    (folder / "keys.txt").write_text("".join(f"k{n}\n" for n in range(0, 300, 3)))
    (folder / "groups.txt").write_text("".join(f"k{n};k{n * 7 % 300}\n" for n in range(200)))
    _write_pairs(folder)
    _write_clips(folder)


def write_large_data(folder):
    """What `LARGE_JOBS` read beyond that: about 150 MB."""
    write_jsonl(folder / "long.jsonl", [{"x": [n + 1] * (9000 + 99 * n)} for n in range(40)])
    (folder / "large").mkdir()
    filler, first = "f" * 50_000, 0
    for number, count in enumerate((1400, 120, 120, 120, 120, 120)):
        lines = (f"{n}\t{filler}\n" for n in range(first, first + count))
        (folder / f"large/{number}.tsv").write_text("n\tfiller\n" + "".join(lines))
        first += count
    lines = (f'{{"n": {n}, "filler": "{filler}"}}\n' for n in range(900))
    (folder / "large/all.jsonl.gz").write_bytes(gzip.compress("".join(lines).encode(), 1))


def job_file(folder, name):
    if name in FORMATS:
        path, column = write_texts(folder, name, [_sentence(n) for n in range(200)])
        keys = _pairs({}, source={"files": path.name})
        keys["fields"] = {"text": {"column": column, "tokenizer": "bytes"}}
    else:
        keys = (JOBS | LARGE_JOBS)[name]
    return write_job(folder, name.replace(" ", "_"), seed=7, **keys)


def pinned_batches(loader, name):
    """From where the loader stands."""
    if name in LARGE_JOBS:
        return list(islice(loader, 3 if name == "window of two steps" else 30))
    return [batch for _ in range(loader.epoch, 2) for batch in loader]


def digest(batches, name):
    """Of all that the release told a trainer about these batches."""
    state = hashlib.sha256()
    for batch in batches:
        arrays = [*batch.values(), *batch.lengths.values(), batch.ids]
        if "x" in batch:
            arrays += [batch.labels("x"), batch.positions("x"), batch.cu_seqlens("x")]
        for value in arrays:
            if not isinstance(value, np.ndarray):
                state.update(repr(value).encode())
                continue
            state.update(repr((value.dtype.str, value.shape)).encode())
            if not (name in _INEXACT and value.dtype.kind == "f"):
                state.update(value.tobytes())
        told = [list(batch), batch.sources, batch.example_keys, batch.segments]
        told += [batch.epoch, batch.step, batch.ends_step, batch.filler, batch.step_examples]
        told += [batch.step_tokens, [batch.loss_scale(field) for field in batch.step_tokens]]
        state.update(json.dumps(told).encode())
    return f"{len(batches)} batches, {state.hexdigest()[:16]}"


def _sentence(n):
    return " ".join(
        _WORDS[(n * n + 3 * k * n + k * k) % len(_WORDS)] for k in range(1 + n * n % 11)
    )


def _write_pairs(folder):
    pairs = [(_sentence(n), _sentence(5 * n + 1)) for n in range(400)]
    lines = [
        f"p{n}\t{src}\t{trg}\t0-0 {src.count(' ')}-{trg.count(' ')}\n"
        for n, (src, trg) in enumerate(pairs)
    ]
    (folder / "pairs.tsv").write_text("key\tsrc\ttrg\tlinks\n" + "".join(lines))
    for side, suffix in enumerate(("en", "de")):
        (folder / f"pairs.{suffix}").write_text("".join(f"{pair[side]}\n" for pair in pairs))
    scores = "".join(f"p{n},{n / 8}\n" for n in reversed(range(400)) if n % 9)
    (folder / "scores.csv").write_text(f"key,score\n{scores}")
    words = enumerate(["</s>", "<unk>", *_WORDS])
    (folder / "words.yml").write_text("".join(f"{word}: {id_}\n" for id_, word in words))


def _write_clips(folder):
    records = []
    for n in range(40):
        count = 800 + n * n * 53 % 3000
        with wave.open(str(folder / f"clip{n}.wav"), "wb") as file:
            file.setparams((1, 2, 16000, count, "NONE", ""))
            file.writeframes(
                (np.arange(count) ** 2 * (n + 1) % 9001 - 4500).astype("<i2").tobytes()
            )
        records.append({"audio": f"clip{n}.wav", "phones": [k % 7 for k in range(count // 100)]})
    write_jsonl(folder / "clips.jsonl", records)
