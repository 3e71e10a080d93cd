"""`unique`, `exclude`, `drop_keys`, `constants` and `count_special`."""

import gzip
import json
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import seqfeed
from seqfeed import DataError, JobError, StateError
from seqfeed_service.prepare import unique, units
from support.containers import files_job, read_fields, saved
from support.jobs import ids, read_epoch, reference, rows, snapshots, write_job, write_jsonl
from support.processes import run_seqfeed

PAIRS = [("a", "b"), ("b", "a"), ("a", "b"), ("a", "c"), ("ab", ""), ("b", "a"), ("test", "x")]
TEXT = {"src": {}, "trg": {}}
either_way = pytest.mark.parametrize("streaming", [False, True], ids=["prepared", "streaming"])


def pairs(folder):
    records = ({"n": n, "src": src, "trg": trg} for n, (src, trg) in enumerate(PAIRS))
    return write_jsonl(folder / "pairs.jsonl", records)


def kept(folder, fields=TEXT, job=None, **keys):
    return ids(read_epoch(files_job(folder, pairs(folder), fields, job, **keys)))


def test_unique_keeps_the_first_and_tells_a_pair_from_its_reverse(tmp_path):
    assert kept(tmp_path, unique=["src", "trg"]) == [0, 1, 3, 4, 6]
    assert kept(tmp_path, {"trg": {}}, unique="src") == [0, 1, 4, 6]


def test_unique_reaches_across_files_formats_and_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(units, "UNIT_BYTES", 1)
    pq.write_table(pa.table({"v": [7.0, 8.0, 7.0]}), tmp_path / "a.parquet")
    saved(tmp_path, "b.tsv", "v\n8\n9\n")
    sources = {"a": {"files": ["a.parquet", "b.tsv"], "unique": "v", "constants": {"c": 1}}}
    job = write_job(tmp_path, fields={"c": {}}, sources=sources, batch={"max_rows": 9})
    assert sorted(ids(read_epoch(job))) == [0, 1, 4]


def test_unique_sees_what_functions_leave(tmp_path):
    saved(
        tmp_path, "f.py", "def f(record, context):\n    return record | {'src': record['src'][0]}"
    )
    assert kept(tmp_path, job={"prepare": [{"call": "f:f"}]}, unique="src") == [0, 1, 6]


@given(st.lists(st.lists(st.integers(0, 40), max_size=30), max_size=6), st.integers(1, 50))
def test_repeats_are_found_in_any_number_of_shares(blocks, at_once):
    values = [each for block in blocks for each in block]
    with patch.object(unique, "HASHES_AT_ONCE", at_once):
        found = unique.repeats(lambda: (np.array(b, np.uint64) for b in blocks), len(values))
    assert found.tolist() == [each in values[:n] for n, each in enumerate(values)]


@either_way
@pytest.mark.parametrize(
    "content", [b"test\nab\n", b"\xef\xbb\xbftest \r\n\r\n\tab"], ids=["clean", "untidy"]
)
def test_exclude(tmp_path, content, streaming):
    saved(tmp_path, "held1.txt", content)
    saved(tmp_path, "held2.txt.gz", gzip.compress(b"b\n"))
    exclude = {"src": "held*", "trg": [saved(tmp_path, "other", "c\n\n").name]}
    assert kept(tmp_path, exclude=exclude, streaming=streaming) == [0, 2]


@either_way
def test_an_edited_exclusion_is_applied_and_a_state_notices(tmp_path, streaming):
    keys = {"exclude": {"n": saved(tmp_path, "held", "1\n").name}, "streaming": streaming}
    job = files_job(tmp_path, pairs(tmp_path), TEXT, {"batch": {"max_rows": 2}}, **keys)
    with reference(job) as loader:
        assert next(iter(loader)).ids.tolist() == [0, 2]
        state = loader.state_dict()
    saved(tmp_path, "held", "0\n")
    with reference(job) as loader:
        with pytest.raises(StateError):
            loader.load_state_dict(state)
        assert next(iter(loader)).ids.tolist() == [1, 2]


def test_a_record_without_the_excluded_column_is_bad(tmp_path):
    path = write_jsonl(tmp_path / "a.jsonl", [{"src": "a", "k": "b"}, {"src": "a"}])
    with pytest.raises(DataError, match=r"line 2: exclude\.k: it has no value"):
        read_fields(tmp_path, path, {"src": {}}, exclude={"k": saved(tmp_path, "held", "x").name})


def test_exclude_takes_a_path_as_toml_reads_it(tmp_path):
    path = write_jsonl(tmp_path / "a.jsonl", [{"pair": {"en": "a"}}, {"pair": {"en": "b"}}])
    exclude = {"pair": {"en": saved(tmp_path, "held", "a\n").name}}
    found = read_fields(tmp_path, path, {"en": {"column": "pair.en"}}, exclude=exclude)
    assert found == {"en": ["b"]}


@pytest.mark.parametrize(
    ("content", "message"), [(b"\n", "no lines to exclude"), ("a".encode("utf-16"), "as UTF-8")]
)
def test_a_file_that_could_exclude_nothing_is_refused(tmp_path, content, message):
    with pytest.raises(DataError, match=message):
        kept(tmp_path, exclude={"src": saved(tmp_path, "held", content).name})


def test_drop_keys_that_match_nothing_give_a_warning(tmp_path):
    with pytest.warns(UserWarning, match=r"none of its 7 records has a key .* '0,1'"):
        assert len(kept(tmp_path, key="n", drop_keys=saved(tmp_path, "some", "0,1\n").name)) == 7


@either_way
def test_drop_keys_is_the_opposite_of_keep_keys(tmp_path, streaming):
    saved(tmp_path, "some", "1\n3\n6\n")
    saved(tmp_path, "few", "3\n")
    keys = {"key": "n", "streaming": streaming}
    assert kept(tmp_path, keep_keys="some", **keys) == [1, 3, 6]
    assert kept(tmp_path, drop_keys="some", **keys) == [0, 2, 4, 5]
    assert kept(tmp_path, keep_keys="some", drop_keys="few", **keys) == [1, 6]


@either_way
def test_constants_become_fields_and_are_seen_by_functions(tmp_path, streaming):
    saved(tmp_path, "f.py", "def f(r, context):\n    return r | {'src': r['tag'] + r['src']}")
    constants = {"tag": "<law>", "weight": 0.5, "ids": [1, 2], "good": True}
    fields = {name: {} for name in ("src", "weight", "ids", "good")}
    keys = {"constants": constants, "where": {"n": 0}, "streaming": streaming}
    found = read_fields(tmp_path, pairs(tmp_path), fields, {"prepare": [{"call": "f:f"}]}, **keys)
    assert found == {"src": ["<law>a"], "weight": [0.5], "ids": [[1, 2]], "good": [True]}


def test_another_constant_is_prepared_again(tmp_path):
    for value in ("law", "news"):
        found = read_fields(tmp_path, pairs(tmp_path), {"d": {}}, constants={"d": value})
        assert found == {"d": [value] * len(PAIRS)}


@either_way
@pytest.mark.parametrize("transform", [[], [{"call": "f:f"}]], ids=["cached", "transformed"])
def test_count_special(tmp_path, streaming, transform):
    saved(tmp_path, "f.py", "def f(example, context):\n    return example")
    texts = [("a", "abc"), ("ab", "abcd"), ("", ""), ("abcde", "abcde")]
    path = write_jsonl(tmp_path / "a.jsonl", ({"src": a, "trg": b} for a, b in texts))

    def lengths(count_special, ratio=9, **limits):
        fields = {name: {"tokenizer": "bytes", "bos": True, **limits} for name in TEXT}
        keys = {"count_special": count_special, "max_length_ratio": ratio, "streaming": streaming}
        job = files_job(tmp_path, path, fields, {"transform": transform}, **keys)
        return [len(each) - 2 for each in rows(read_epoch(job), "trg")]

    assert lengths(True, min_length=1, max_length=5) == [3, 0]
    assert lengths(False, min_length=1, max_length=4) == [3, 4]
    assert lengths(False, max_length=4, too_long="crop") == [3, 4, 0, 4]
    assert lengths(True, ratio=2) == [3, 4, 0, 5]
    assert lengths(False, ratio=2) == [4, 0, 5]


def test_all_together_are_counted_and_served_alike(tmp_path):
    saved(tmp_path, "held", "test\n")
    saved(tmp_path, "keys", "4\n")
    keys = {"unique": list(TEXT), "exclude": {"src": "held"}, "key": "n", "drop_keys": "keys"}
    job = files_job(tmp_path, pairs(tmp_path), TEXT | {"c": {}}, constants={"c": 1}, **keys)
    report = json.loads(run_seqfeed("inspect", job, "--json").stdout)["sources"]["data"]
    dropped = {"its src is excluded": 1, "in drop_keys": 1, "repeats an earlier record": 2}
    assert (report["kept"], report["dropped"]) == (3, dropped)
    with reference(job) as here, seqfeed.local(job, cache=tmp_path / "other") as there:
        assert snapshots(there, 2) == snapshots(here, 2)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"unique": "src", "streaming": True}, "unique needs the whole source"),
        ({"unique": "source"}, "no column 'source'"),
        ({"exclude": {"source": "held"}}, "no column 'source'"),
        ({"exclude": {"src": "pairs.jsonl"}}, "is named as jsonl, but each line must be"),
        ({"exclude": {"src": "absent*"}}, r"data\.exclude: .*absent"),
        ({"drop_keys": "pairs.jsonl"}, "drop_keys needs key"),
        ({"constants": {"SRC": "x"}}, "has the column 'SRC', which .*constants sets too"),
        ({"constants": {"c": ["x"]}}, "should be text, true, false, a number"),
    ],
    ids=str,
)
def test_mistakes(tmp_path, keys, message):
    saved(tmp_path, "held", "test\n")
    with pytest.raises(JobError, match=message):
        kept(tmp_path, **keys)
