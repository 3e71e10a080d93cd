"""A crash in a format's C library is blamed on the file."""

import importlib

import pytest

import seqfeed
from seqfeed_service.util.activity import activity
from support.containers import files_job, read_raw, write_texts

# Workers import this for its function. Which damage crashes a library differs by its release.
CRASHING = """
import os, signal, lmdb
lmdb.open = lambda *_, **__: os.kill(os.getpid(), signal.SIGKILL)
def same(record, context): return record
"""


def test_the_trainer_hears_which_file_it_was(tmp_path):
    path, _ = write_texts(tmp_path, "lmdb", ["a"])
    (tmp_path / "crashing.py").write_text(CRASHING)
    job = files_job(tmp_path, path, job={"prepare": [{"call": "crashing:same"}]})
    told = r"died in the LMDB reader on .*data\.(mdb|lmdb), at record 1 or later"
    with pytest.raises(seqfeed.DataError, match=told), seqfeed.local(job, workers=1) as loader:
        list(loader)


@pytest.mark.parametrize(
    ("name", "library", "call"),
    [
        ("Parquet", "pyarrow.parquet", "ParquetFile"),
        ("Arrow", "pyarrow.ipc", "open_stream"),
        ("HDF", "h5py", "File"),
    ],
)
def test_the_note_stands_while_the_library_runs(tmp_path, monkeypatch, name, library, call):
    path, _ = write_texts(tmp_path, name.lower(), ["a"])
    real, notes = getattr(importlib.import_module(library), call), set()
    monkeypatch.setattr(
        f"{library}.{call}", lambda *a, **k: notes.add(activity.note) or real(*a, **k)
    )
    assert len(read_raw(path)) == 1
    assert notes == {f"the {name} reader on {path}, at record 1 or later"}
    assert activity.note == ""
