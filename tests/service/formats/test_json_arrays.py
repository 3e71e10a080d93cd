"""The format `json`: one array of objects, or JSONL."""

import gzip
import json
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from seqfeed import DataError
from seqfeed_service.formats.common import lines
from seqfeed_service.formats.records import Reading, read_shard
from seqfeed_service.job.schema import Files
from seqfeed_service.job.shards import find_shards
from support.containers import read_fields, read_raw, saved

ARRAY = '[{"text": "one"}, {"text": "two ]"}]'
CLEAN = {"text": ["one", "two ]"]}
SKIP = {"on_error": "skip"}
_texts = st.text('a",[]{}\\\n ü')
_values = st.recursive(_texts, lambda v: st.lists(v) | st.dictionaries(_texts, v), max_leaves=5)


@given(
    values=st.lists(_values, max_size=5),
    indent=st.sampled_from([None, 2]),
    chunk_bytes=st.integers(1, 20),
)
def test_it_gives_what_the_json_module_gives(tmp_path, values, indent, chunk_bytes):
    text = json.dumps([{"v": value} for value in values], indent=indent, ensure_ascii=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lines, "PIECE_BYTES", chunk_bytes)
        assert read_raw(saved(tmp_path, "a.json", text)) == json.loads(text)


@pytest.mark.parametrize(
    ("name", "content", "keys"),
    [
        ("a.json", "\ufeff\r\n " + ARRAY.replace(", ", "\r\n\t,\r\n") + "\r\n\r\n", {}),
        ("a.json.gz", gzip.compress(ARRAY.encode()), {}),
        ("a.json", ARRAY.encode("utf-16"), {"encoding": "utf-16"}),
        ("a.json", "[title]\n" + ARRAY, {"skip_rows": 1}),
        ("a.data", ARRAY, {"format": "json"}),
        ("a.json", '[title]\n{"text": "one"}\n{"text": "two ]"}', {"skip_rows": 1}),
    ],
    ids=["untidy", "gzip", "utf-16", "title", "format", "lines"],
)
def test_other_ways_to_save_it(tmp_path, name, content, keys):
    assert read_fields(tmp_path, saved(tmp_path, name, content), **keys) == CLEAN


def test_bad_records_are_named_by_number_in_an_array_and_by_line_otherwise(tmp_path):
    content = b'[{"text": "one"}, 7, {"text": "\xfc"}, {"text": "two ]"}]'
    told = "a.json, record 2: it holds a JSON int.*a.json, record 3: it is not valid UTF-8"
    with pytest.warns(UserWarning, match=told):
        assert read_fields(tmp_path, saved(tmp_path, "a.json", content), job=SKIP) == CLEAN
    with pytest.raises(DataError, match=r"a\.json, line 3: it holds a JSON int"):
        read_fields(tmp_path, saved(tmp_path, "a.json", '{"text": "one"}\n\n7'))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (ARRAY[:-1], "is cut short"),
        (ARRAY.replace('"one"', '"one'), "is cut short|does not end"),
        (ARRAY.replace("},", "}"), "record 1: it is not JSON"),
        (ARRAY.replace("}]", "},]"), "record 3: there is a comma too many"),
        (ARRAY[:-1] + "}", "does not end with its array"),
        (ARRAY + "\n" + ARRAY, "does not end with its array, after record 2"),
    ],
)
def test_a_broken_array_is_never_skipped(tmp_path, content, cause):
    with pytest.raises(DataError, match=rf"a\.json.*({cause})"):
        read_fields(tmp_path, saved(tmp_path, "a.json", content), job=SKIP)


@pytest.mark.parametrize("indent", [None, 2])
def test_an_array_under_jsonls_name_is_sent_to_json(tmp_path, indent):
    path = saved(tmp_path, "a.jsonl", json.dumps(json.loads(ARRAY), indent=indent))
    with pytest.raises(DataError, match='set format = "json"'):
        read_fields(tmp_path, path)


def test_an_array_on_one_line_is_never_held_whole(tmp_path):
    many = gzip.compress((json.dumps({"text": "a" * 10_000}) + ",").encode() * 1000)
    content = gzip.compress(b"[") + many * 16 + gzip.compress(b"{}]")  # 160 MB.
    spec = Files(files=[str(saved(tmp_path, "a.json.gz", content))])
    tracemalloc.start()
    try:
        pieces = read_shard(find_shards(spec)[0], Reading(spec, None))
        assert sum(len(piece.load().numbers) for piece in pieces) == 16_001
        assert tracemalloc.get_traced_memory()[1] < 64 << 20
    finally:
        tracemalloc.stop()


def test_an_element_has_the_limit_of_a_line(tmp_path):
    content = gzip.compress(b'[{}, {"text": "') + gzip.compress(b"a" * (1 << 20)) * 1000
    with pytest.raises(DataError, match="record 2 is longer than 64 MiB"):
        read_raw(saved(tmp_path, "a.json.gz", content))
