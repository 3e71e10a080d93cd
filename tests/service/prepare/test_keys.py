"""Keys and joins."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import seqfeed
from support.jobs import ids, read_epoch, reference, rows, write_job, write_jsonl


def joined_job(folder, partners, missing="fail", **keys):
    (folder / "main.tsv").write_text("ID\ttext\n" + "".join(f"{n}\tt{n}\n" for n in range(12)))
    for shard in range(2):
        own = partners[shard::2]
        table = {
            "name": pa.array(own),
            "y": pa.array([[n] * (1 + n * 5 % 12) for n in own], pa.list_(pa.int16())),
        }
        pq.write_table(pa.table(table), folder / f"side{shard}.parquet")
    join = [{"files": "side*.parquet", "key": "name", "missing": missing}]
    sources = {"a": {"files": "main.tsv", "key": "id", "join": join}}
    fields = {"text": {}, "y": {}}
    return write_job(
        folder, fields=fields, sources=sources, batch={"max_rows": 2, "window": 4}, **keys
    )


def test_a_join_finds_partners_in_any_order_and_its_field_can_sort(tmp_path):
    batches = read_epoch(
        joined_job(tmp_path, list(range(14, -1, -1)), sort_by="y"), order="sorted_reverse"
    )
    assert np.concatenate([batch.lengths["y"] for batch in batches]).tolist() == list(
        range(12, 0, -1)
    )
    assert [
        (text, y[0]) for text, y in zip(rows(batches, "text"), rows(batches, "y"), strict=True)
    ] == [(f"t{n}", n) for n in range(12)]
    assert all(batch.example_keys == list(map(str, batch.ids)) for batch in batches)


def test_a_missing_key_fails_or_is_dropped(tmp_path):
    partners = [n for n in range(12) if n != 5]
    with pytest.raises(
        seqfeed.DataError, match=r"main\.tsv, line 7: its key '5' is not in .*side0"
    ):
        reference(joined_job(tmp_path, partners))
    assert sorted(ids(read_epoch(joined_job(tmp_path, partners, "drop")))) == partners


def test_a_repeated_key_in_the_joined_files_is_named(tmp_path):
    with pytest.raises(
        seqfeed.DataError, match=r"side1\.parquet, record 2: the key '3' is repeated"
    ):
        reference(joined_job(tmp_path, [*range(12), 3]))


def test_keep_keys_and_unique_keys(tmp_path):
    files = write_jsonl(tmp_path / "a.jsonl", [{"k": key} for key in "abacbd"])
    (tmp_path / "keep").write_bytes(b"\xef\xbb\xbfd \r\n\r\nb\r\nzz")

    def kept(**keys):
        sources = {"a": {"files": files, "key": "k", **keys}}
        return ids(
            read_epoch(write_job(tmp_path, order="stored", sources=sources, batch={"max_rows": 9}))
        )

    assert kept(keep_keys="keep") == [1, 4, 5]
    assert kept(unique_keys=True) == [0, 1, 3, 5]
    assert kept(keep_keys="keep", unique_keys=True) == [1, 5]
    (tmp_path / "keep").write_text("a\n")
    assert kept(keep_keys="keep") == [0, 2]


def grouped_job(folder, source, **keys):
    (folder / "groups.txt").write_text("0;1\n")
    files = write_jsonl(folder / "a.jsonl", [{"n": n, "x": [n]} for n in range(2)])
    sources, concat = {"a": {"files": files, "key": "n"} | source}, {"groups": "groups.txt"}
    return write_job(folder, sources=sources, concat=concat, batch={"max_rows": 1}, **keys)


@pytest.mark.parametrize(
    "source", [{"where": {"n": 0}}, {"unique": "n"}, {"exclude": {"n": "groups.txt"}}], ids=str
)
def test_groups_list_the_examples_so_no_filter_of_records_goes_with_them(tmp_path, source):
    with pytest.raises(seqfeed.JobError, match=f"{next(iter(source))} does not go with concat"):
        read_epoch(grouped_job(tmp_path, source))


def test_a_group_that_lists_a_dropped_record_says_so(tmp_path):
    (tmp_path / "firsts.py").write_text(
        "def keep(record, _): return None if record['n'] else record"
    )
    with pytest.raises(seqfeed.DataError, match=r"no key '1' .* a dropped record has none"):
        read_epoch(grouped_job(tmp_path, {}, prepare=[{"call": "firsts:keep"}]))
