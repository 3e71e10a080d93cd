"""`[concat]`, `[chunk]` and `[pack]`."""

import gzip
import json
from collections import Counter, defaultdict

import numpy as np
import pytest

import seqfeed
from support.jobs import (
    SHARED,
    ids,
    needs_shared,
    read_epoch,
    reference,
    rows,
    write_job,
    write_jsonl,
)

MODULE = """
import numpy as np

def by_speaker(examples, context):
    return [[n for n, each in enumerate(examples) if each["who"] == who] for who in ("b", "a")]

def merge(parts, context):
    return parts[0] | {"x": np.concatenate([part["x"][:1] for part in parts]), "who": "all"}

def choose_badly(examples, context):
    return [[len(examples)]]
"""


def job_of(folder, records, order="stored", batch=None, key=None, **keys):
    (folder / "mine.py").write_text(MODULE)
    source = {"files": write_jsonl(folder / "a.jsonl", records)} | ({"key": key} if key else {})
    return write_job(
        folder, order=order, sources={"a": source}, batch=batch or {"max_rows": 50}, **keys
    )


def documents(*lengths):
    return [{"x": [100 * n + k for k in range(size)]} for n, size in enumerate(lengths, 1)]


def parts_of(batches):
    return [[part.id for part in row] for batch in batches for row in batch.segments]


def in_turn(batches, field):
    return [
        row[:n].tolist() for b in batches for row, n in zip(b[field], b.lengths[field], strict=True)
    ]


def test_a_random_choice_is_new_each_pass_and_uses_each_example_once(tmp_path):
    records = [{"x": [n] * (1 + n % 5), "who": "ab"[n % 2]} for n in range(2000)]
    concat = {"probability": 0.8, "max_segments": 4, "max_length": 11, "same": "who"}
    with reference(job_of(tmp_path, records, concat=concat)) as loader:
        first, second = list(loader), list(loader)
    chosen = parts_of(first)
    assert sorted(n for row in chosen for n in row) == list(range(2000))
    assert {len(row) for row in chosen} == {1, 2, 3, 4}
    assert all(len({n % 2 for n in row}) == 1 for row in chosen)
    assert in_turn(first, "x") == [[n for n in row for _ in range(1 + n % 5)] for row in chosen]
    assert max(map(len, in_turn(first, "x"))) == 11
    assert (
        len({tuple(row) for row in chosen if len(row) > 1} & set(map(tuple, parts_of(second)))) < 10
    )


@pytest.mark.parametrize("probability", [0, 0.3, 1])
def test_probability_is_that_of_taking_one_more_part(tmp_path, probability):
    chosen = parts_of(
        read_epoch(job_of(tmp_path, documents(*[1] * 4000), concat={"probability": probability}))
    )
    assert np.mean([len(row) == 2 for row in chosen]) == pytest.approx(probability, abs=0.03)


def test_sorting_uses_the_joined_lengths_and_evaluate_joins_nothing(tmp_path):
    records, batch = documents(*range(1, 41)), {"max_rows": 3, "sort": True}
    lengths = list(
        map(len, in_turn(read_epoch(job_of(tmp_path, records, batch=batch, concat={})), "x"))
    )
    assert lengths == sorted(lengths, reverse=True)
    assert len(lengths) < 40
    assert len(parts_of(read_epoch(job_of(tmp_path, records, concat={}, evaluate=True)))) == 40
    job = job_of(tmp_path, records, batch={"max_rows": 3, "window": 9}, concat={})
    with pytest.raises(seqfeed.JobError, match="'sorted' cannot be kept"):
        reference(job, order="sorted")


def grouped(folder, lines, rules, fields=None, **keys):
    records = [
        {"k": "a", "x": [1, 2, 3, 4], "y": [5, 0], "secs": 1, "text": "one"},
        {"k": "b", "x": [6, 7], "y": [0], "secs": 2, "text": "two"},
    ]
    (folder / "groups").write_text(lines)
    fields = {"x": {}, "y": {"follows": "x", "stride": 2}, "secs": {}, "text": {}} | (fields or {})
    concat = {"groups": "groups", "fields": rules}
    return job_of(folder, records, key="k", fields=fields, concat=concat, **keys)


def test_groups_have_their_lines_number_and_key(tmp_path):
    rules = {"secs": {"scalar": "sum"}, "text": {"separator": " "}}
    (batch,) = read_epoch(grouped(tmp_path, "b;a\n\nb\n", rules))
    assert (batch.ids.tolist(), batch.example_keys) == ([0, 2], ["b;a", "b"])
    assert (batch["secs"].tolist(), batch["text"]) == ([3, 2], ["two one", "two"])
    assert batch.segments[0] == [
        seqfeed.Segment("a", 1, {"x": (0, 2), "y": (0, 1)}, 0),
        seqfeed.Segment("a", 0, {"x": (2, 6), "y": (1, 3)}, 0),
    ]
    (batch,) = read_epoch(grouped(tmp_path, "b;a", {"secs": {"scalar": "mean"}}))
    assert (batch["secs"].tolist(), batch["text"]) == ([1.5], ["two"])


@pytest.mark.parametrize(
    ("rules", "x", "y"),
    [
        ({"y": {"strip_last": 0}}, [1, 2, 6, 7], [5, 0]),
        ({"y": {"separator": 9}}, [1, 2, 3, 4, 4, 4, 6, 7], [5, 0, 9, 0]),
        (
            {"y": {"separator": 9}, "x": {"separator": [-1, -1]}},
            [1, 2, 3, 4, -1, -1, 6, 7],
            [5, 0, 9, 0],
        ),
        ({"x": {"multiple_of": 3}}, [1, 2, 3, 4, 4, 4, 6, 7], [5, 0, 0, 0]),
    ],
)
def test_labels_still_fit_their_frames_after_edits(tmp_path, rules, x, y):
    batches = read_epoch(grouped(tmp_path, "a;b", rules))
    assert (rows(batches, "x"), rows(batches, "y")) == ([x], [y])


def test_length_limits_apply_to_a_group_as_joined(tmp_path):
    assert ids(read_epoch(grouped(tmp_path, "a;b\nb;b\n", {}, {"x": {"max_length": 5}}))) == [1]
    (batch,) = read_epoch(
        grouped(tmp_path, "b;a;b", {}, {"x": {"max_length": 5, "too_long": "crop"}})
    )
    assert (batch["x"].tolist(), batch.cu_seqlens("x").tolist()) == ([[6, 7, 1, 2]], [0, 2, 4])


def test_the_users_choose_and_merge(tmp_path):
    records = [{"x": [n, n], "who": "ab"[n % 2]} for n in range(5)]
    chosen = read_epoch(job_of(tmp_path, records, concat={"choose": "mine:by_speaker"}))
    assert in_turn(chosen, "x") == [[0, 0, 2, 2, 4, 4], [1, 1, 3, 3]]
    (batch,) = read_epoch(
        job_of(tmp_path, records, concat={"choose": "mine:by_speaker", "merge": "mine:merge"})
    )
    assert (in_turn([batch], "x"), batch["who"]) == ([[0, 2, 4], [1, 3]], ["all", "all"])
    assert parts_of([batch]) == [[0, 2, 4], [1, 3]]
    with pytest.raises(seqfeed.DataError, match="must return lists of indices"):
        read_epoch(job_of(tmp_path, records, concat={"choose": "mine:choose_badly"}))


def test_chunks_cut_followers_and_copy_what_is_named(tmp_path):
    records = [{"x": list(range(10)), "y": [0, 2, 4, 6, 8], "tag": [7, 7]}]
    fields = {"x": {}, "y": {"follows": "x", "stride": 2}, "tag": {}}
    chunk = {"field": "x", "length": 6, "hop": 2}
    batches = read_epoch(
        job_of(tmp_path, records, "shuffle", fields=fields, chunk=chunk | {"copy": ["tag"]})
    )
    assert rows(batches, "x") == [list(range(n, n + 6)) for n in (0, 2, 4)]
    assert rows(batches, "y") == [[0, 2, 4], [2, 4, 6], [4, 6, 8]]
    assert rows(batches, "tag") == [[7, 7]] * 3
    with pytest.raises(seqfeed.JobError, match=r"how to cut 'tag'.*chunk\.copy"):
        read_epoch(job_of(tmp_path, records, fields=fields, chunk=chunk))


def test_a_random_chunk_is_new_at_each_visit(tmp_path):
    chunk = {"field": "x", "length": 4, "pick": "random"}
    with reference(job_of(tmp_path, documents(7, 2), chunk=chunk)) as loader:
        visits = [rows(loader, "x") for _ in range(40)]
    assert {tuple(long) for long, _ in visits} == {tuple(range(n, n + 4)) for n in range(100, 104)}
    assert all(short == [200, 201] for _, short in visits)


def test_a_hop_that_a_random_chunk_has_no_use_for_is_warned_of_once(tmp_path):
    chunk = {"field": "x", "length": 4, "pick": "random", "hop": 3}
    job = job_of(tmp_path, documents(7), chunk=chunk)
    with reference(job) as loader, pytest.warns(UserWarning, match="hop has no effect") as heard:
        starts = {rows(loader, "x")[0][0] for _ in range(40)}
    assert (len(heard), starts) == (1, {100, 101, 102, 103})


def test_packing_runs_on_and_tells_where_documents_meet(tmp_path):
    (batch,) = read_epoch(job_of(tmp_path, documents(3, 0, 6, 2), pack={"field": "x", "length": 4}))
    assert batch["x"].tolist() == [[100, 101, 102, 300], [301, 302, 303, 304], [305, 400, 401, 0]]
    assert batch.positions("x").tolist() == [[0, 1, 2, 0], [0, 1, 2, 3], [0, 0, 1, 0]]
    assert batch.cu_seqlens("x").tolist() == [0, 3, 4, 8, 9, 11]
    assert batch.labels("x").tolist() == [
        [100, 101, 102, -100],
        [301, 302, 303, 304],
        [305, -100, 401, -100],
    ]
    assert [[(part.id, part.begin) for part in row] for row in batch.segments] == [
        [(0, 0), (2, 0)],
        [(2, 1)],
        [(2, 5), (3, 0)],
    ]


@pytest.mark.parametrize(
    ("pack", "expected"),
    [
        (
            {"overlap": 1},
            [[100, 101, 102, 200, 300], [300, 301, 400, 401, 402], [402, 403, 404, 405, 500]],
        ),
        (
            {"max_segments": 2},
            [[100, 101, 102, 200], [300, 301, 400, 401, 402], [403, 404, 405, 500]],
        ),
        ({"split": False}, [[100, 101, 102, 300, 301], [200, 405, 500], [400, 401, 402, 403, 404]]),
        (
            {"split": False, "max_segments": 2},
            [[100, 101, 102, 300, 301], [200, 405], [400, 401, 402, 403, 404], [500]],
        ),
    ],
)
def test_packing_options(tmp_path, pack, expected):
    job = job_of(
        tmp_path,
        documents(3, 1, 2, 6, 1),
        batch={"max_rows": 1},
        pack={"field": "x", "length": 5} | pack,
    )
    batches = read_epoch(job)
    assert in_turn(batches, "x") == expected
    assert {batch["x"].shape for batch in batches} == {(1, 5)}


def test_a_long_document_is_spread_over_batches_when_shuffled(tmp_path):
    records = [{"x": [n + 1] * 64} for n in range(40)]
    job = job_of(tmp_path, records, "shuffle", {"max_rows": 8}, pack={"field": "x", "length": 4})
    batches = read_epoch(job)
    assert Counter(ids(batches)) == dict.fromkeys(range(40), 16)
    assert min(len(set(batch.ids)) for batch in batches) >= 4


def test_followers_are_packed_too_and_other_sequences_are_refused(tmp_path):
    records = [each | {"w": [n] * len(each["x"])} for n, each in enumerate(documents(3, 2), 1)]
    pack = {"field": "x", "length": 4}
    batches = read_epoch(
        job_of(tmp_path, records, fields={"x": {}, "w": {"follows": "x"}}, pack=pack)
    )
    assert in_turn(batches, "w") == [[1, 1, 1, 2], [2]]
    with pytest.raises(seqfeed.JobError, match="how to cut 'w'"):
        read_epoch(job_of(tmp_path, records, pack=pack))


def test_a_stage_covers_only_its_sources(tmp_path):
    files = write_jsonl(tmp_path / "a.jsonl", documents(2, 2))
    job = write_job(
        tmp_path,
        sources={name: {"files": files} for name in ("packed", "chunked", "joined", "plain")},
        pack={"field": "x", "length": 3, "sources": ["packed"]},
        chunk={"field": "x", "length": 1, "sources": ["ch*"]},
        concat={"probability": 1, "sources": ["joined"]},
        batch={"max_rows": 20},
    )
    assert Counter(read_epoch(job)[0].sources) == {
        "packed": 2,
        "chunked": 4,
        "joined": 1,
        "plain": 2,
    }


@pytest.mark.slow
@needs_shared
@pytest.mark.parametrize("split", [True, False])
def test_real_documents_pack_with_no_token_lost_or_repeated(tmp_path, split):
    import tokenizers
    from huggingface_hub import hf_hub_download

    path = SHARED / "data/lm/peps.jsonl.gz"
    job = write_job(
        tmp_path,
        fields={"text": {"tokenizer": "hf:openai-community/gpt2"}},
        sources={"peps": {"files": str(path)}},
        pack={"field": "text", "length": 2048, "split": split},
        batch={"max_rows": 8},
    )
    pieces, batches = defaultdict(list), read_epoch(job)
    for batch in batches:
        for row, parts in zip(batch["text"], batch.segments, strict=True):
            for part in parts:
                pieces[part.id].append((part.begin, row[slice(*part.extents["text"])].tolist()))
    model = tokenizers.Tokenizer.from_file(
        hf_hub_download("openai-community/gpt2", "tokenizer.json")
    )
    texts = [json.loads(line)["text"] for line in gzip.decompress(path.read_bytes()).splitlines()]
    for number, encoded in enumerate(model.encode_batch_fast(texts)):
        assert [n for _, piece in sorted(pieces[number]) for n in piece] == [*encoded.ids, 50256]
    real = sum(int(batch.lengths["text"].sum()) for batch in batches)
    assert 1 - real / sum(batch["text"].size for batch in batches) < 0.01
