"""Columns that Arrow and Spark keep in the names of folders."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import seqfeed
from support.jobs import read_epoch, reference, rows, write_job

TABLE = {"text": ["a", "b", "c"], "lang": ["de", "en", "pt/BR x"], "year": [2024, 2025, 2026]}


@pytest.fixture
def folder(tmp_path):
    pq.write_to_dataset(pa.table(TABLE), tmp_path / "table", ["lang", "year"])
    return tmp_path


def job_of(folder, **keys):
    return write_job(folder, sources={"s": {"files": "table"}}, batch={"max_rows": 1}, **keys)


def test_they_are_columns_only_when_asked_for(folder):
    assert list(read_epoch(job_of(folder))[0]) == ["text"]
    batches = read_epoch(job_of(folder, fields={"lang": {}, "Year": {"dtype": "int32"}}))
    assert (rows(batches, "lang"), rows(batches, "Year")) == (TABLE["lang"], TABLE["year"])


def test_a_renamed_folder_is_other_data_to_the_cache_and_to_a_state(folder):
    job = job_of(folder, fields={"text": {}, "lang": {}})
    with reference(job) as loader:
        next(iter(loader))
        state = loader.state_dict()
    (folder / "table/lang=de").rename(folder / "table/lang=da")
    assert rows(read_epoch(job), "lang")[0] == "da"
    with reference(job) as loader, pytest.raises(seqfeed.StateError):  # noqa: PT012
        loader.load_state_dict(state)
        list(loader)


def test_the_column_of_the_file_comes_first_and_a_null_is_a_bad_record(tmp_path):
    (tmp_path / "table/text=other").mkdir(parents=True)
    pq.write_table(pa.table({"text": ["own"]}), tmp_path / "table/text=other/a.parquet")
    assert rows(read_epoch(job_of(tmp_path, fields={"text": {}})), "text") == ["own"]
    (tmp_path / "table").rename(tmp_path / "old")
    nulls = pa.table({"text": ["a"], "lang": pa.array([None], pa.string())})
    pq.write_to_dataset(nulls, tmp_path / "table", ["lang"])
    with pytest.raises(seqfeed.DataError, match="field 'lang': it has no value"):
        read_epoch(job_of(tmp_path, fields={"lang": {}}))
