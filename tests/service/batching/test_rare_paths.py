"""Stages of a window in combinations that few jobs have, and the faults that they must name."""

import numpy as np
import pytest

import seqfeed
from seqfeed_service.plan.span_shuffle import permute_by_spans
from seqfeed_service.util.hashing import seed_of
from support.jobs import examples, ids, read_epoch, reference, rows, write_job, write_jsonl

MODULE = """
import os
import numpy as np

def drop(example, context, ids):
    return None if context.id in ids else example

def resize(example, context, id, field, length):
    return example | {field: np.ones(length, int)} if context.id == id else example

def fail(example, context):
    if context.id == 2:
        raise KeyError("mine")
    return example

def lose(example, context):
    return {} if context.id == 2 else example

def spoil(example, context):
    return example | {"x": object()} if context.id == 2 else example

def some_as_text(example, context):
    return example | {"x": "ab"} if context.id == 1 else example

def enlarge(example, context):
    return example | {"x": example["x"].astype(np.int64) + 1000}

def from_outside(example, context):
    return example | {"who": os.environ["WHO"]}

def first(parts, context):
    return parts[0]

def report(examples, context):
    raise ValueError(f"<{context.id} {context.pass_number} {sorted(examples[0])}>")

def negative(examples, context):
    return [[0, -1]]

def as_list(rows):
    return [1]

def as_nothing(rows):
    return {}

def broken(rows):
    raise KeyError("mine")
"""


@pytest.fixture
def job(tmp_path):
    def make(records, order="stored", batch=None, source=None, **keys):
        (tmp_path / "mine.py").write_text(MODULE)
        sources = {"a": {"files": write_jsonl(tmp_path / "a.jsonl", records)} | (source or {})}
        batch = {"max_rows": 50} | (batch or {})
        return write_job(tmp_path, order=order, sources=sources, batch=batch, **keys)

    return make


def documents(*lengths):
    """Example n counts up from 100 (n + 1), and its key is kn."""
    return [
        {"x": [100 * (n + 1) + k for k in range(size)], "key": f"k{n}"}
        for n, size in enumerate(lengths)
    ]


def call(name, stage="example", **args):
    return [{"call": f"mine:{name}", "stage": stage, "args": args}]


KEYED = {"source": {"key": "key"}, "fields": {"x": {}}}


def test_later_passes_under_shuffle_span_are_whole_and_do_not_depend_on_the_window():
    def drawn(start, stop):
        return permute_by_spans(start, stop, np.array([0, 4, 9, 12, 20]), 2, seed_of("k")).tolist()

    passes = [drawn(start, start + 20) for start in (0, 20, 40)]
    assert [sorted(each) for each in passes] == [list(range(20))] * 3
    assert len(set(map(tuple, passes))) == 3
    windows = [drawn(start, start + 6) for start in range(0, 60, 6)]
    assert np.concatenate(windows).tolist() == np.concatenate(passes).tolist()


def test_keys_stay_with_their_examples_when_a_transform_drops_some(job):
    (batch,) = read_epoch(job(documents(1, 1, 1, 1), transform=call("drop", ids=[1]), **KEYED))
    assert batch.example_keys == ["k0", "k2", "k3"]


@pytest.mark.parametrize("merge", [{}, {"merge": "mine:first"}])
def test_a_group_keeps_its_id_and_keys_when_an_earlier_one_is_dropped(job, tmp_path, merge):
    (tmp_path / "groups.txt").write_text("k0;k1\nk2\nk3;k4\nk5\n")
    keys = {"concat": {"groups": "groups.txt"} | merge, "transform": call("drop", ids=[2])}
    (batch,) = read_epoch(job(documents(*[1] * 6), **keys, **KEYED))
    assert (batch.ids.tolist(), batch.example_keys) == ([0, 2, 3], ["k0;k1", "k3;k4", "k5"])
    assert batch["x"][:, 0].tolist() == [100, 400, 600]


def test_the_segments_of_cropped_groups_end_where_their_rows_do(job, tmp_path):
    (tmp_path / "groups.txt").write_text("k0;k1\nk2;k3\n")
    fields = {"x": {"max_length": 5, "too_long": "crop"}}
    keys = {"source": {"key": "key"}, "fields": fields, "concat": {"groups": "groups.txt"}}
    (batch,) = read_epoch(job(documents(3, 4, 2, 4), **keys))
    assert rows([batch], "x") == [[100, 101, 102, 200, 201], [300, 301, 400, 401, 402]]
    extents = [[tuple(part.extents["x"]) for part in row] for row in batch.segments]
    assert extents == [[(0, 3), (3, 5)], [(0, 2), (2, 5)]]


def test_a_field_is_cropped_also_beside_one_that_is_tokenized_online(job):
    fields = {
        "text": {"tokenizer": "bytes", "online": True},
        "x": {"max_length": 2, "too_long": "crop"},
    }
    batches = read_epoch(job([{"text": "a", "x": [5, 6, 7]}], fields=fields))
    assert batches[0]["x"].tolist() == [[5, 6]]


def test_a_crop_removes_the_pairs_of_the_first_word_that_it_cuts(job):
    words = {"tokenizer": "bytes", "max_length": 3, "too_long": "crop"}
    fields = {"src": words, "trg": words, "links": {"type": "word_alignment"}}
    records = [{"src": "abcd", "trg": "xy", "links": "0-0 1-1 2-1 3-0"}]
    assert rows(read_epoch(job(records, fields=fields)), "links") == [[[0, 0], [1, 1], [2, 2]]]


def test_a_field_that_is_copied_lies_whole_in_each_chunks_segment(job):
    chunk = {"field": "x", "length": 2, "copy": ["y"]}
    (batch,) = read_epoch(job([{"x": [1, 2, 3, 4], "y": [7, 8, 9]}], chunk=chunk))
    assert [tuple(part.extents["y"]) for (part,) in batch.segments] == [(0, 3), (0, 3)]


def test_balancing_keeps_within_a_limit_on_real_tokens(job):
    """The last row alone is under a quarter of the limit, and with the one before it is over."""
    batch = {"max_unpadded_tokens": 40, "balance": True}
    batches = read_epoch(job(documents(2, 38, 3), batch=batch))
    assert [each.lengths["x"].tolist() for each in batches] == [[2, 38], [3]]


def test_balancing_evens_out_real_tokens_and_not_rows(job):
    batch = {"max_unpadded_tokens": 40, "balance": True}
    batches = read_epoch(job(documents(20, 5, 5, 5, 5, 1), batch=batch))
    assert [int(each.lengths["x"].sum()) for each in batches] == [20, 21]


def test_a_random_chunk_starts_at_any_whole_frame_of_its_follower(job):
    records = [{"x": list(range(16)), "frames": list(range(4))}] * 60
    fields = {"x": {}, "frames": {"follows": "x", "stride": 4}}
    chunk = {"field": "x", "length": 8, "pick": "random"}
    batches = read_epoch(job(records, fields=fields, chunk=chunk))
    starts = zip(rows(batches, "x"), rows(batches, "frames"), strict=True)
    assert {(x[0], frames[0]) for x, frames in starts} == {(0, 0), (4, 1), (8, 2)}


def test_a_separator_between_frames_is_a_frame_of_each_value(job):
    concat = {"probability": 1, "fields": {"x": {"separator": [8, 9]}}}
    (row,) = rows(read_epoch(job([{"x": [[1.0, 2.0, 3.0]]}] * 2, concat=concat)), "x")
    assert row == [[1, 2, 3], [8, 8, 8], [9, 9, 9], [1, 2, 3]]


@pytest.mark.parametrize("last", [[5, 3], [3], []])
def test_strip_last_names_the_part_that_does_not_end_so(job, tmp_path, last):
    (tmp_path / "groups.txt").write_text("k0;k1;k2;k3\n")
    tokens = [[4, 2], [2], last, [7]]
    records = [{"x": x, "key": f"k{n}"} for n, x in enumerate(tokens)]
    concat = {"groups": "groups.txt", "fields": {"x": {"strip_last": 2}}}
    with pytest.raises(seqfeed.DataError, match="example 2: field 'x' does not end in 2"):
        read_epoch(job(records, concat=concat, **KEYED))


def test_choose_sees_the_fields_and_is_told_of_the_windows_first_example(job):
    """The second epoch's window begins at example 3 of the first pass, and ends in the second."""
    keys = {"concat": {"choose": "mine:report"}, "epoch_size": 3}
    with reference(job(documents(1, 1, 1, 1), **keys, **KEYED)) as loader:
        loader.set_epoch(1)
        with pytest.raises(seqfeed.DataError, match=r"(?s)from example 3.*<3 0 \['x'\]>"):
            list(loader)


def test_the_empty_rows_of_a_shape_hold_no_value(job):
    records = [{"x": [5], "label": 7, "who": "me"}]
    (batch,) = read_epoch(job(records, batch={"max_rows": 2, "shapes": [2]}))
    assert (batch["label"].tolist(), list(batch["who"])) == ([7, 0], ["me", None])


def test_a_row_transform_may_give_text_for_some_rows_and_ids_for_others(job):
    keys = {"fields": {"x": {"tokenizer": "bytes"}}, "transform": call("some_as_text", "row")}
    batches = read_epoch(job([{"x": "c"}] * 3, **keys))
    assert rows(batches, "x") == [[99, 258], [97, 98, 258], [99, 258]]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"transform": call("fail", "row")}, r"(?s)example 2.*KeyError(?!.*cannot be skipped)"),
        ({"transform": call("fail", "row"), "on_error": "skip"}, r"(?s)example 2.*be skipped"),
        ({"transform": call("spoil", "row")}, "field 'x', after the row transforms"),
        ({"transform": call("lose", "row")}, "a row transform must return 'x' too"),
        (
            {"transform": call("resize", "row", id=2, field="x", length=9)}
            | {"batch": {"shapes": [8]}},
            "longer than the shape",
        ),
        ({"batch": {"collate": "mine:as_list"}}, r"must return a dict.*returned \[1\]"),
        ({"batch": {"collate": "mine:as_nothing"}}, "must return a dict"),
        ({"batch": {"collate": "mine:broken"}}, r"(?s)starts with .* example 0.*KeyError"),
        ({"concat": {"choose": "mine:negative"}}, "an index is not from 0 to 3"),
        ({"concat": {"same": "x"}}, "concat.same names 'x', a sequence"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_what_a_function_or_a_stage_cannot_do_is_named(job, keys, message):
    with pytest.raises(seqfeed.Error, match=message):
        read_epoch(job(documents(1, 2, 3, 4), **{"fields": {"x": {}}} | keys))


def test_a_value_that_a_transform_takes_beyond_the_fields_dtype_is_refused(job):
    keys = {"transform": call("enlarge"), "fields": {"x": {"dtype": "uint8"}}}
    with pytest.raises(seqfeed.Error, match="uint8"):
        read_epoch(job(documents(1), **keys))


@pytest.mark.parametrize(
    ("order", "id_", "length"),
    [("sorted", 3, 6), ("sorted", 4, 3), ("sorted", 0, 3), ("sorted_reverse", 3, 6)],
)
def test_a_transform_that_breaks_the_order_is_refused_also_between_windows(job, order, id_, length):
    """The lengths are 1 to 8, and the second window starts between examples 3 and 4."""
    keys = {"batch": {"max_rows": 4, "window": 4}, "fields": {"x": {}}}
    transform = call("resize", id=id_, field="x", length=length)
    with pytest.raises(seqfeed.JobError, match=f"order '{order}' cannot be kept"):
        read_epoch(job(documents(*range(1, 9)), order, transform=transform, **keys))


@pytest.mark.parametrize("order", ["sorted", "sorted_reverse"])
def test_a_transform_may_change_a_length_that_the_order_does_not_go_by(job, order):
    records = [{"x": [1] * 6, "y": [1] * (1 + n // 2)} for n in range(8)]
    keys = {"batch": {"max_rows": 4, "window": 4}}
    keys["transform"] = call("resize", id=3, field="y", length=5)
    assert sorted(ids(read_epoch(job(records, order, **keys)))) == list(range(8))
    with pytest.raises(seqfeed.JobError, match="cannot be kept"):
        read_epoch(job(records, order, sort_by=["x", "y"], **keys))


@pytest.mark.parametrize("later", "bcdefg")
def test_a_resume_notices_text_that_comes_out_differently(job, monkeypatch, later):
    path = job([{"x": [1], "who": ""}] * 4, batch={"max_rows": 2}, transform=call("from_outside"))
    monkeypatch.setenv("WHO", "a")
    with reference(path) as loader:
        next(iter(loader))
        state = loader.state_dict()
    monkeypatch.setenv("WHO", later)
    with reference(path) as loader:
        loader.load_state_dict(state)
        with pytest.raises(seqfeed.StateError, match="not deterministic"):
            list(loader)


def sources_job(folder, lengths, batch, weights=None, **keys):
    sources = {
        name: {"files": write_jsonl(folder / f"{name}.jsonl", documents(*own))}
        | ({"weight": weights[name]} if weights else {})
        for name, own in lengths.items()
    }
    return write_job(folder, order="stored", fields={"x": {}}, sources=sources, batch=batch, **keys)


def test_drop_last_drops_each_sources_own_short_step_after_a_transform(tmp_path):
    (tmp_path / "mine.py").write_text(MODULE)
    keys = {"mix": {"mode": "polling"}, "transform": call("drop", ids=[0])}
    batch = {"max_rows": 2, "drop_last": True}
    batches = read_epoch(sources_job(tmp_path, {"a": [1] * 4, "b": [1] * 4}, batch, **keys))
    assert [examples([each]) for each in batches] == [[("a", 1), ("a", 2)], [("b", 1), ("b", 2)]]


def test_an_estimate_samples_every_phase_of_a_schedule(tmp_path):
    """A quarter of the epoch has rows of 2 tokens, half has rows of 4, and the rest of 8."""
    phases = [{"after": 40, "weights": {"a": 0, "b": 1}}]
    phases += [{"after": 120, "weights": {"b": 0, "c": 1}}]
    lengths, batch = {"a": [2], "b": [4], "c": [8]}, {"max_tokens": 16, "window": 8}
    keys = {"mix": {"schedule": phases}, "epoch_size": 160}
    with reference(
        sources_job(tmp_path, lengths, batch, {"a": 1, "b": 0, "c": 0}, **keys)
    ) as loader:
        assert loader.estimate_steps() == loader.count_steps() == 40 // 8 + 80 // 4 + 40 // 2


@pytest.mark.parametrize("mode", ["mix", "polling", "sequential"])
def test_an_estimate_in_a_later_epoch_is_of_that_epoch_alone(tmp_path, mode):
    lengths, batch = {"a": [1] * 80, "b": [1] * 80}, {"max_rows": 4, "window": 8}
    with reference(sources_job(tmp_path, lengths, batch, mix={"mode": mode})) as loader:
        loader.set_epoch(3)
        assert loader.estimate_steps() == 160 // 4


@pytest.mark.parametrize(
    ("mix", "message"),
    [
        ({"schedule": [{"after": 5, "weights": {"*": 0}}]}, "every source has weight 0"),
        ({"by": "x"}, "source 'b' has no tokens of 'x'"),
    ],
)
def test_a_mix_that_gives_a_source_no_meaningful_share_is_refused(tmp_path, mix, message):
    lengths, weights = {"a": [1, 1], "b": [0, 0]}, {"a": 1, "b": 1}
    with pytest.raises(seqfeed.JobError, match=message):
        read_epoch(sources_job(tmp_path, lengths, {"max_rows": 2}, weights, mix=mix))
