"""`format = "module:function"` gets all that a built-in format gets."""

import gzip

import pytest

import seqfeed
from seqfeed import DataError, JobError
from support.containers import files_job, read_fields, saved
from support.jobs import read_epoch, reference, rows, snapshots
from support.processes import run_seqfeed
from support.streaming import small_blocks, take
from support.web import web_server

CODE = """
import os, pathlib, pyarrow as pa

def lines(file, context):
    with open(pathlib.Path(__file__).with_name("calls.log"), "a") as log:
        print(context.name, file=log)
    record = {"ids": []}  # It is filled anew for each line.
    for line in file:
        if line == b"raise\\n":
            raise KeyError("lost")
        if line == b"crash\\n":
            os._exit(3)
        try:
            record["ids"][:] = map(int, line.split())
        except ValueError as fault:
            yield fault
        else:
            yield record

def tables(file, context):
    lists = [list(map(int, line.split())) for line in file]
    yield pa.record_batch({"ids": lists[:50], "other": [None] * 50})
    yield {"ids": lists[50]}
    yield pa.table({"ids": lists[51:]})

def named(file, context):
    return [{"key": int(line), "name": f"{context.source}/{context.name}"} for line in file]

def wrong(file, context):
    yield "text"

def nothing(file, context):
    pass
"""
LISTS = [[n] * (1 + n % 7) for n in range(200)]
CONTENT = "".join(" ".join(map(str, each)) + "\n" for each in LISTS).encode()
IDS = {"ids": {}}


@pytest.fixture
def folder(tmp_path):
    saved(tmp_path, "own.py", CODE)
    return tmp_path


@pytest.mark.parametrize("function", ["own:lines", "own:tables"])
@pytest.mark.parametrize("streaming", [False, True])
def test_it_reads_compressed_and_remote_files(folder, function, streaming):
    path = saved(folder, "a.xyz.gz", gzip.compress(CONTENT))
    with web_server({path.name: path.read_bytes()}) as server, small_blocks():
        for files in (path, f"{server.url}/{path.name}"):
            found = read_fields(folder, files, IDS, format=function, streaming=streaming)
            assert found == {"ids": LISTS}


@pytest.mark.long
@pytest.mark.parametrize("streaming", [False, True])
def test_a_service_resumes_the_same_stream(folder, streaming):
    keys = {"order": "shuffle", "batch": {"max_tokens": 40, "window": 50}}
    path = saved(folder, "a", CONTENT)
    job = files_job(folder, path, IDS, keys, format="own:lines", streaming=streaming)
    with reference(job) as here, seqfeed.local(job, workers=2, cache=folder / "other") as there:
        take(here, 9)
        there.load_state_dict(here.state_dict())
        assert snapshots(there, 2) == snapshots(here, 2)


def test_it_runs_again_only_if_its_code_or_the_files_name_changes(folder):
    def calls(path):
        read_fields(folder, path, IDS, format="own:lines")
        return (folder / "calls.log").read_text().split()

    path = saved(folder, "a", CONTENT)
    assert calls(path) == calls(path) == ["a"]
    assert calls(path := path.rename(folder / "b")) == ["a", "b"]
    saved(folder, "own.py", CODE + "# Edited.\n")
    assert calls(path) == ["a", "b", "b"]


def test_a_yielded_exception_is_a_bad_record(folder):
    path = saved(folder, "a", "1\nx\n3\n")
    with pytest.raises(DataError, match=r"/a, record 2: invalid literal"):
        read_fields(folder, path, IDS, format="own:lines")
    with pytest.warns(UserWarning, match="skipped 1 bad records"):
        batches = read_epoch(files_job(folder, path, IDS, {"on_error": "skip"}, format="own:lines"))
    assert (rows(batches, "ids"), batches[0].ids.tolist()) == ([[1], [3]], [0, 2])


@pytest.mark.parametrize(
    ("name", "content", "function", "message"),
    [
        ("a", b"1\nraise\n", "lines", r"(?s)/a, record 2: own:lines raised .*own\.py.*'lost'"),
        ("a.gz", gzip.compress(CONTENT)[:-9], "lines", r"a\.gz is cut short"),
        ("a", b"1\n", "nothing", "own:nothing returned a NoneType"),
    ],
    ids=["it raises", "the file is cut", "it yields nothing"],
)
def test_a_failure_is_never_skipped(folder, name, content, function, message):
    path = saved(folder, name, content)
    with pytest.raises(DataError, match=message):
        read_fields(folder, path, IDS, {"on_error": "skip"}, format=f"own:{function}")


@pytest.mark.long
def test_a_crash_names_the_record(folder):
    job = files_job(folder, saved(folder, "a", "1\n2\ncrash\n"), IDS, format="own:lines")
    assert f"own:lines on {folder}/a, record 3" in run_seqfeed("prepare", job).stderr


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"format": "absent:lines"}, "cannot import absent:lines"),
        ({"format": "own:absent"}, "cannot call own:absent"),
        ({"format": "own: lines"}, 'written as "module:function"'),
        ({"format": "own:lines", "skip_rows": 1}, "skip_rows does not apply"),
        ({"format": "own:wrong"}, "record 1: its format yields a str"),
    ],
)
def test_mistakes(folder, keys, message):
    with pytest.raises((JobError, DataError), match=message):
        read_fields(folder, saved(folder, "a", "1\n"), IDS, **keys)


def test_a_join_may_have_a_format_of_its_own(folder):
    join = {"files": saved(folder, "names", "2\n1\n").name, "format": "own:named", "key": "key"}
    path = saved(folder, "a.tsv", "key\n1\n2\n")
    found = read_fields(folder, path, {"name": {}}, key="key", join=[join])
    assert found == {"name": ["data/names"] * 2}
