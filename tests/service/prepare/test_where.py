"""`where` keeps the same records in every format, and counts the others."""

import csv
import json
from datetime import date
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from seqfeed import DataError, JobError, StateError
from support.containers import files_job, read_fields, saved
from support.jobs import ids, read_epoch, reference, write_jsonl
from support.processes import run_seqfeed

COLUMNS = {
    "n": list(range(6)),
    "lang": ["en", "de", "en", "fr", None, "EN"],
    "score": [3.0, 5.0, 2.5, None, 5.5, 4.0],
    "year": [2020, 2021, 2020, 1999, 7, None],
    "good": [True, False, True, None, False, True],
}
RECORDS = [dict(zip(COLUMNS, own, strict=True)) for own in zip(*COLUMNS.values(), strict=True)]
N = {"n": {"dtype": "int32"}}


def write(folder, kind):
    path = folder / f"data.{kind}"
    if kind == "jsonl":
        write_jsonl(path, RECORDS)
    elif kind == "parquet":
        table = pa.table(COLUMNS)
        pq.write_table(table.set_column(1, "lang", table["lang"].dictionary_encode()), path)
    else:
        with path.open("w", newline="") as file:
            csv.writer(file).writerows([COLUMNS, *(each.values() for each in RECORDS)])
    return path


@pytest.mark.parametrize("kind", ["jsonl", "parquet", "csv"])
@pytest.mark.parametrize(
    ("where", "kept"),
    [
        ({"lang": "en"}, [0, 2]),
        ({"LANG": ["de", "fr"]}, [1, 3]),
        ({"score": {"min": 3, "max": 5}}, [0, 1, 5]),
        ({"score": 3}, [0]),
        ({"year": {"max": 2019.5}}, [3, 4]),
        ({"year": ["2021", 7.0]}, [1, 4]),
        ({"good": True}, [0, 2, 5]),
        ({"good": False, "score": {"min": 5.1}}, [4]),
    ],
    ids=str,
)
def test_every_format_keeps_the_same(tmp_path, kind, where, kept):
    for streaming in (False, True):
        job = files_job(tmp_path, write(tmp_path, kind), N, where=where, streaming=streaming)
        assert ids(read_epoch(job)) == kept


@pytest.mark.parametrize(
    ("values", "condition"),
    [
        (pa.array([0.1, 0.2], pa.float32()), {"max": 0.1}),
        (pa.array([0.1, 0.2], pa.float32()), 0.1),
        (pa.array([2**62 + 1, 2**62]), 2**62 + 1),
        (pa.array([str(2**62 + 1), str(2**62)]), 2**62 + 1),
        (pa.array([200, 3], pa.uint8()), {"min": 4, "max": 1000}),
        (pa.array([Decimal("0.30"), Decimal("0.31")]), {"max": 0.3}),
        (pa.array([date(2020, 1, 2), date(2020, 1, 3)]), "2020-01-02"),
        (pa.array([b"a", b"b"]), "a"),
        (pa.array([" 1e3 ", "NaN"]), {"min": 1000}),
    ],
    ids=lambda each: str(getattr(each, "type", each)),
)
def test_values_are_compared_as_they_were_meant(tmp_path, values, condition):
    pq.write_table(pa.table({"n": [0, 1], "v": values}), path := tmp_path / "a.parquet")
    assert read_fields(tmp_path, path, N, where={"v": condition}) == {"n": [0]}


def test_a_value_that_cannot_be_compared_is_a_bad_record(tmp_path):
    records = [{"n": n, "v": v} for n, v in enumerate([4, "high", "4.5", [4], 1])]
    path, where = write_jsonl(tmp_path / "a.jsonl", records), {"v": {"min": 3}}
    with pytest.raises(DataError, match=r"a\.jsonl, line 2: where\.v: it holds 'high'"):
        read_fields(tmp_path, path, N, where=where)
    with pytest.warns(UserWarning, match="skipped 2 bad records"):
        assert read_fields(tmp_path, path, N, {"on_error": "skip"}, where=where) == {"n": [0, 2]}


def test_what_does_not_match_is_counted_and_need_not_be_sound(tmp_path):
    path = write_jsonl(tmp_path / "a.jsonl", [{"n": 1, "k": "a"}, {"n": "bad", "k": "b"}])
    job = files_job(tmp_path, path, N, {"evaluate": True}, where={"k": "a"})
    assert ids(read_epoch(job)) == [0]
    report = json.loads(run_seqfeed("inspect", job, "--json").stdout)
    assert report["sources"]["data"]["dropped"] == {"no match for where": 1}


def test_a_listed_value_that_no_record_has_warns(tmp_path):
    with pytest.warns(UserWarning, match="none of its 6 records has lang = 'ger'"):
        read_fields(tmp_path, write(tmp_path, "csv"), N, where={"lang": ["en", "ger"]})


def test_it_sees_folders_and_joins_and_comes_before_functions(tmp_path):
    for lang in ("de", "en"):
        (tmp_path / f"d/lang={lang}").mkdir(parents=True)
        saved(tmp_path, f"d/lang={lang}/a.tsv", f"key\tn\n{lang}1\t1\n{lang}2\t2\n")
    join = {"files": saved(tmp_path, "j.tsv", "key\tv\nde1\t0\nde2\t0\nen1\t0\nen2\t9\n").name}
    saved(tmp_path, "f.py", "def f(record, context):\n    return {'key': '', 'n': record['v']}")
    keys = {"key": "key", "join": [join | {"key": "key"}], "where": {"lang": "en", "v": 9}}
    assert read_fields(tmp_path, "d", N, {"prepare": [{"call": "f:f"}]}, **keys) == {"n": [9]}


def test_a_state_notices_another_where(tmp_path):
    path = write(tmp_path, "jsonl")
    with reference(files_job(tmp_path, path, N, where={"lang": "en"})) as loader:
        next(iter(loader))
        state = loader.state_dict()
    other = files_job(tmp_path, path, N, where={"lang": "de"})
    with reference(other) as loader, pytest.raises(StateError):
        loader.load_state_dict(state)


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ({"lang": []}, "lang should be text, a number"),
        ({"day": date(2020, 1, 1)}, "day should be text"),
        ({"score": {"min": "3"}}, "those as numbers"),
        ({"score": {"min": 3, "below": 4}}, "just min, max or both"),
        ({"score": {"min": 3, "max": 2}}, "nothing would be left"),
        ({"score": {"gt": 3}}, "just min, max or both"),
        ({"language": "en"}, "no column 'language'"),
    ],
)
def test_mistakes(tmp_path, where, message):
    with pytest.raises(JobError, match=message):
        read_fields(tmp_path, write(tmp_path, "jsonl"), N, where=where)
