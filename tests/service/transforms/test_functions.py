"""`[[prepare]]`, `[[transform]]`, `collate` and `casing`."""

import sys
from collections import Counter
from itertools import islice

import numpy as np
import pytest

import seqfeed
from seqfeed_service.prepare import units
from support.jobs import (
    ids,
    pairs_job,
    read_epoch,
    reference,
    rows,
    snapshots,
    write_job,
    write_jsonl,
)
from support.processes import serving

MODULE = """
import os
import numpy as np

def describe(record, context, mark):
    if record["n"] == 1:
        return None
    ids = context.tokenizer("x").encode(mark)
    return {"x": f"{context.source}{context.id}{bytes(ids).decode()}", "draw": context.rng.random()}

def noise(example, context):
    return example | {"draw": context.rng.random(), "pass": context.pass_number}

def drop_odd(example, context):
    return None if context.id % 2 else example

def grow(example, context):
    return example | {"src": np.append(example["src"], 99)}

def scramble(example, context):
    return example | {"src": np.ones(context.id * 7 % 23 + 1, np.int32)}

def features(row, context):
    return row | {"src": np.stack([row["src"], row["src"]], axis=1)[::2] / np.float32(2)}

def retype(row, context):
    return row | {"x": "z"}

def fail(example, context):
    return example["nope"] if context.id == 7 else example

def unsteady(example, context):
    return example | {"src": np.full(3, int.from_bytes(os.urandom(3)))}

def collate(rows):
    return {"joined": np.concatenate([row["src"] for row in rows]), "rows": len(rows)}

def collate_badly(rows):
    return {"rows": {1, 2}}
"""
PAIR = {"src": {}, "trg": {}}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "mine.py").write_text(MODULE)
    return tmp_path


def calls(*names, **keys):
    return [{"call": f"mine:{name}", **keys} for name in names]


def test_prepare_sees_raw_records_once_and_may_drop_them(folder, monkeypatch):
    monkeypatch.setattr(units, "UNIT_BYTES", 1)
    files = [
        write_jsonl(folder / f"{shard}.jsonl", [{"n": n, "s": shard} for n in range(3)])
        for shard in (0, 1)
    ]
    job = write_job(
        folder,
        fields={"x": {"tokenizer": "bytes", "eos": False}, "draw": {}},
        sources={"a": {"files": files}},
        prepare=calls("describe", args={"mark": "!"}),
        batch={"max_rows": 9},
    )
    with reference(job) as loader:
        first, second = list(loader), list(loader)
    assert [bytes(row) for row in rows(first, "x")] == [b"a0!", b"a2!", b"a3!", b"a5!"]
    assert len(set(rows(first, "draw"))) == 4
    assert (
        rows(first, "draw")
        == rows(second, "draw")
        == rows(read_epoch(job, cache=folder / "c"), "draw")
    )
    (folder / "mine.py").write_text(MODULE.replace("{context.source}", "z"))
    assert bytes(rows(read_epoch(job), "x")[0]) == b"z0!"
    assert not (folder / "__pycache__").exists()


@pytest.mark.long
def test_draws_differ_by_example_and_pass_and_not_by_worker_count(folder):
    job = pairs_job(folder, fields=PAIR | {"draw": {}, "pass": {}}, transform=calls("noise"))
    with reference(job) as loader:
        epochs = [list(loader), list(loader)]
    assert len({draw for epoch in epochs for draw in rows(epoch, "draw")}) == 400
    assert [set(rows(epoch, "pass")) for epoch in epochs] == [{0}, {1}]
    for workers in (1, 3):
        with reference(job) as expected, seqfeed.local(job, workers=workers) as got:
            assert snapshots(got, 2) == snapshots(expected, 2)


def test_a_transform_runs_before_limits_and_sorting_for_its_own_sources(folder):
    fields = {"src": {"max_length": 30}, "trg": {}}
    plain = rows(read_epoch(pairs_job(folder, {"a": 99, "b": 99})), "src")
    transform = calls("drop_odd", sources=["a"]) + calls("grow", sources="b*")
    batches = read_epoch(pairs_job(folder, {"a": 99, "b": 99}, fields=fields, transform=transform))
    assert rows(batches, "src") == plain[:99:2] + [
        [*row, 99] for row in plain[99:] if len(row) < 30
    ]
    assert all(batch["src"].size <= 120 and batch["src"].dtype == np.int32 for batch in batches)


def test_a_row_transform_changes_no_cut(folder):
    plain = read_epoch(pairs_job(folder))
    batches = read_epoch(pairs_job(folder, transform=calls("features", stage="row")))
    assert [ids([batch]) for batch in batches] == [ids([batch]) for batch in plain]
    assert rows(batches, "src") == [[[n / 2] * 2 for n in row[::2]] for row in rows(plain, "src")]
    with pytest.raises(seqfeed.DataError, match="cannot drop a row"):
        read_epoch(pairs_job(folder, transform=calls("drop_odd", stage="row")))


def test_text_from_a_row_transform_is_tokenized_as_its_own_source_says(folder):
    files = write_jsonl(folder / "text.jsonl", [{"x": "y"}] * 4)
    job = write_job(
        folder,
        fields={"x": {"tokenizer": "bytes", "eos": False}},
        sources={name: {"files": files, "fields": {"x": {"prefix": name}}} for name in "ab"},
        transform=calls("retype", stage="row"),
        batch={"max_rows": 3},
    )
    assert [bytes(row) for row in rows(read_epoch(job), "x")] == [b"az"] * 4 + [b"bz"] * 4


def test_augmentation_is_off_under_evaluate(folder):
    transform = calls("drop_odd", augment=True) + calls("grow")
    got = rows(
        read_epoch(pairs_job(folder, batch={"max_rows": 9}, evaluate=True, transform=transform)),
        "src",
    )
    assert (len(got), {row[-1] for row in got}) == (200, {99})


def test_an_order_holds_through_a_transform_or_is_refused(folder):
    def lengths(function, window):
        batch = {"max_rows": 5, "window": window}
        job = pairs_job(folder, batch=batch, sort_by=["src"], transform=calls(function))
        return np.concatenate([b.lengths["src"] for b in read_epoch(job, order="sorted_reverse")])

    assert (np.diff(lengths("grow", 20)) <= 0).all()
    assert (np.diff(lengths("scramble", 200)) <= 0).all()
    for window in (20, 1):
        with pytest.raises(seqfeed.JobError, match="'sorted_reverse' cannot be kept"):
            lengths("scramble", window)


def test_laplace_uses_the_lengths_after_a_transform(folder):
    job = pairs_job(
        folder,
        batch={"max_rows": 10, "window": 40},
        order="laplace",
        laplace_bin=10,
        sort_by="src",
        transform=calls("scramble"),
    )
    for number, batch in enumerate(read_epoch(job)):
        assert batch.lengths["src"].tolist() == sorted(batch.lengths["src"], reverse=number % 2)


@pytest.mark.long
@pytest.mark.parametrize("table", ["prepare", "transform"])
def test_a_function_that_raises_is_named_on_every_rank(folder, table):
    job = pairs_job(folder, **{table: calls("fail")})
    message = r"(?s)source 'a', example 7: mine:fail raised.*mine\.py.* in fail.*KeyError: 'nope'"
    with serving(job, pairs_job(folder, name="other"), workers=1) as service:
        for rank in range(2):
            with (
                pytest.raises(seqfeed.DataError, match=message),
                seqfeed.connect(service.address, "train", rank=rank, world_size=2) as loader,
            ):
                list(loader)
        with seqfeed.connect(service.address, "other") as loader:
            assert len(ids(loader)) == 200


def test_a_traceback_is_kept_whatever_the_module_is_called(folder):
    (folder / "astro.py").write_text(MODULE)
    with pytest.raises(seqfeed.DataError, match=r"astro\.py.* in fail"):
        read_epoch(pairs_job(folder, transform=[{"call": "astro:fail"}]))


def test_on_error_skips_what_a_transform_cannot_do(folder):
    with pytest.warns(UserWarning, match="skipped source 'a', example 7"):
        got = ids(read_epoch(pairs_job(folder, on_error="skip", transform=calls("fail"))))
    assert sorted(got) == [n for n in range(200) if n != 7]


def test_a_function_that_is_not_deterministic_fails_a_resume(folder):
    job = pairs_job(folder, transform=calls("unsteady"))
    with reference(job) as first, reference(job) as second:
        list(islice(first, 2))
        second.load_state_dict(first.state_dict())
        with pytest.raises(seqfeed.StateError, match="not deterministic"):
            next(iter(second))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"transform": [{"call": "nowhere:f"}]}, "No module named 'nowhere'"),
        ({"transform": calls("nope")}, "no attribute 'nope'"),
        ({"transform": calls("grow", args={"by": 2})}, "unexpected keyword argument 'by'"),
        (
            {"transform": calls("grow"), "fields": {"src": {}, "tgr": {}}},
            "no function supplied .*'tgr'",
        ),
    ],
)
def test_a_function_that_cannot_be_used_is_named(folder, keys, message):
    with pytest.raises(seqfeed.JobError, match=message):
        read_epoch(pairs_job(folder, **keys))


def test_collate_for_the_job_or_for_one_source(folder):
    plain = read_epoch(pairs_job(folder, batch={"max_rows": 7}))
    collated = read_epoch(pairs_job(folder, batch={"max_rows": 7, "collate": "mine:collate"}))
    for batch, padded in zip(collated, plain, strict=True):
        assert (batch["rows"], batch.ids.tolist()) == (padded.size, padded.ids.tolist())
        assert np.array_equal(batch["joined"], padded["src"][padded.mask("src")])
    job = pairs_job(
        folder,
        {"a": (9, {"collate": "mine:collate"}), "b": 9},
        {"max_rows": 5},
        mix={"mode": "polling"},
    )
    assert [list(batch) for batch in read_epoch(job)] == [["joined", "rows"], ["src", "trg"]] * 2
    with pytest.raises(seqfeed.DataError, match="mine:collate_badly must return a dict of arrays"):
        read_epoch(pairs_job(folder, batch={"max_rows": 7, "collate": "mine:collate_badly"}))


def test_casing_recases_fields_together(folder):
    online = {"tokenizer": "bytes", "online": True, "eos": False}
    job = write_job(
        folder,
        fields={"s": online, "t": online},
        sources={
            "a": {
                "files": write_jsonl(
                    folder / "a.jsonl", [{"s": "Don't go", "t": "Geh nicht"}] * 2000
                )
            }
        },
        transform=[
            {
                "call": "casing",
                "args": {"fields": ["s", "t"], "lower": 0.1, "upper": 0.2, "title": 0.3},
            }
        ],
        batch={"max_tokens": 900},
    )
    batches = read_epoch(job)
    seen = Counter(
        bytes([*s, 32, *t]).decode()
        for s, t in zip(rows(batches, "s"), rows(batches, "t"), strict=True)
    )
    assert seen == pytest.approx(
        {
            "don't go geh nicht": 200,
            "DON'T GO GEH NICHT": 400,
            "Don't Go Geh Nicht": 600,
            "Don't go Geh nicht": 800,
        },
        abs=60,
    )


def test_jobs_keep_their_own_helper_modules_also_in_the_cache(tmp_path):
    code = "def f(example, _):\n    from tools.values import V\n    return example | {'src': [V]}"
    jobs = []
    for value, table in enumerate(["transform", "transform", "prepare", "prepare"]):
        (home := tmp_path / str(value) / "tools").mkdir(parents=True)
        (home / "values.py").write_text(f"V = {value}")
        (home.parent / "mine.py").write_text(code)
        jobs.append(pairs_job(home.parent, {"a": 3}, **{table: calls("f")}))
    loaders = [reference(job) for job in jobs]
    assert [rows(loader, "src")[0] for loader in loaders * 2] == [[0], [1], [2], [3]] * 2
    (home / "values.py").write_text("V = 9")
    assert rows(read_epoch(jobs[-1]), "src")[0] == [9]
    assert not {"mine", "tools"} & sys.modules.keys()


def test_a_field_that_a_transform_adds_must_be_declared(folder):
    with pytest.raises(seqfeed.JobError, match=r"mine:noise adds .*'draw'.*declare"):
        read_epoch(pairs_job(folder, transform=calls("noise")))


def test_parts_are_not_guessed_after_a_row_transform_changed_the_length(folder):
    keys = {"fields": {"src": {}}, "pack": {"field": "src", "length": 60}}
    batch = read_epoch(pairs_job(folder, **keys, transform=calls("grow", stage="row")))[0]
    assert [part.extents for part in batch.segments[0]] == [{}] * len(batch.segments[0])
    with pytest.raises(seqfeed.Error, match="where its segments meet is not known"):
        batch.positions("src")
