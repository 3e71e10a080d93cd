"""Wherever a column is named, a path into objects will do."""

import io
import json
import os

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile

from seqfeed import DataError, JobError
from support.containers import files_job, read_fields, saved, tar_bytes, write_arrow
from support.jobs import read_epoch, write_jsonl
from support.processes import run_seqfeed
from support.web import Hub, web_server

RECORDS = [
    {"translation": {"en": f"one {n}", "de": f"eins {n}"}, "meta": {"id": n, "a": {"b.c": n % 2}}}
    for n in range(40)
]
ENGLISH = {"en": {"column": "translation.en"}}
TEXTS = [each["translation"]["en"] for each in RECORDS]


def write(folder, kind, records=RECORDS):
    path, table = folder / f"data.{kind}", pa.Table.from_pylist(records)
    if kind == "jsonl":
        write_jsonl(path, records)
    elif kind == "arrow":
        write_arrow(path, table)
    else:
        pq.write_table(table, path, row_group_size=7)
    return path


every_kind = pytest.mark.parametrize("kind", ["jsonl", "parquet", "arrow"])


@every_kind
@pytest.mark.parametrize("streaming", [False, True])
def test_fields_keys_and_where(tmp_path, kind, streaming):
    fields = ENGLISH | {"Translation.DE": {}}
    keys = {"key": "meta.id", "where": {"meta": {"a.b.c": 1}}, "streaming": streaming}
    (batch,) = read_epoch(files_job(tmp_path, write(tmp_path, kind), fields, **keys))
    assert batch["en"] == TEXTS[1::2]
    assert batch["Translation.DE"][0] == "eins 1"
    assert batch.example_keys == list(map(str, range(1, 40, 2)))


@every_kind
def test_a_split_by_a_path_is_that_by_a_column_of_the_same_values(tmp_path, kind):
    flat = write_jsonl(tmp_path / "flat.jsonl", ({"en": t, "id": n} for n, t in enumerate(TEXTS)))
    right = read_fields(tmp_path, flat, {"en": {}}, split=[0, 0.5], split_by="id")
    path = write(tmp_path, kind)
    assert read_fields(tmp_path, path, ENGLISH, split=[0, 0.5], split_by="meta.id") == right


@every_kind
def test_a_join_has_paths_too(tmp_path, kind):
    join = {"files": str(write(tmp_path, kind)), "key": "meta.id"}
    path = saved(tmp_path, "ids.tsv", "id\n5\n3\n")
    assert read_fields(tmp_path, path, ENGLISH, key="id", join=[join]) == {"en": ["one 5", "one 3"]}


@every_kind
def test_a_column_of_exactly_that_name_comes_first(tmp_path, kind):
    path = write(tmp_path, kind, [RECORDS[0] | {"translation.en": "flat"}])
    assert read_fields(tmp_path, path, ENGLISH) == {"en": ["flat"]}


@every_kind
def test_a_wrong_path_names_the_right_ones_and_a_null_is_a_bad_record(tmp_path, kind):
    path = write(tmp_path, kind, [*RECORDS[:2], {"translation": None, "meta": None}])
    with pytest.raises(JobError, match=r"no column 'translation.fr', only 'translation.(en|de)'"):
        read_fields(tmp_path, path, {"fr": {"column": "translation.fr"}})
    with pytest.raises(DataError, match=r"(line|record) 3: field 'en': it has no value"):
        read_fields(tmp_path, path, ENGLISH)


def test_an_arrow_map_and_a_tars_json_member(tmp_path):
    pairs = pa.array([[("de", "x"), ("en", "one")]], pa.map_(pa.string(), pa.string()))
    pq.write_table(pa.table({"translation": pairs}), path := tmp_path / "a.parquet")
    assert read_fields(tmp_path, path, ENGLISH) == {"en": ["one"]}
    tar = saved(tmp_path, "a.tar", tar_bytes([("0.json", json.dumps(RECORDS[0]).encode())]))
    assert read_fields(tmp_path, tar, {"en": {"column": "json.translation.en"}}) == {
        "en": ["one 0"]
    }


@pytest.mark.long
@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize("files", ["", "/data", "/data/train-*.parquet", "@main/data/*"])
def test_a_dataset_on_the_hub(tmp_path, streaming, files):
    held = {"README.md": b"# Corpus\n", ".gitattributes": b"*.parquet filter=lfs\n"}
    for number in range(2):
        pq.write_table(pa.Table.from_pylist(RECORDS[20 * number :][:20]), content := io.BytesIO())
        held[f"data/train-0000{number}-of-00002.parquet"] = content.getvalue()
    keys = {"where": {"meta.id": {"min": 15}}, "streaming": streaming}
    job = files_job(tmp_path, f"hf://datasets/team/corpus{files}", ENGLISH, **keys)
    with web_server(held, Hub) as server:
        env = os.environ | {"HF_ENDPOINT": server.url, "HF_HOME": str(tmp_path / "hub")}
        env.pop("HF_HUB_OFFLINE", None)
        done = run_seqfeed("cat", job, env=env)
    assert done.stdout.splitlines() == TEXTS[15:], done.stderr


def test_audio_may_be_named_by_a_path(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.full(80, 0.5), 8000)
    record = {"clip": {"file": "a.wav", "times": {"from": 0.005}}}
    field = {"type": "audio", "column": "clip.file", "offset": "clip.times.from"}
    found = read_fields(tmp_path, write_jsonl(tmp_path / "a.jsonl", [record]), {"audio": field})
    assert found == {"audio": [[0.5] * 40]}
