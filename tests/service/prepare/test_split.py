"""`split_by` keeps each example on its side, whatever else is in the files."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import seqfeed
from support.jobs import read_epoch, rows, write_job, write_jsonl

TRAIN, VALID = [0.1, 1.0], [0.0, 0.1]


def side(folder, files, split, by=("talk",), field="n", source=None, **keys):
    own = {"files": files, "split": split, "split_by": list(by)} | (source or {})
    job = write_job(folder, fields={field: {}}, sources={"s": own}, batch={"max_rows": 999}, **keys)
    return {
        tuple(each) if isinstance(each, list) else int(each)
        for each in rows(read_epoch(job), field)
    }


def talks(folder, name, numbers):
    return write_jsonl(folder / name, [{"n": n, "talk": n // 2} for n in numbers])


def test_no_example_changes_sides_when_a_file_is_added(tmp_path):
    talks(tmp_path, "b.jsonl", range(4000))
    valid = side(tmp_path, "*.jsonl", VALID)
    assert 320 < len(valid) < 480
    assert valid == {n ^ 1 for n in valid}  # Both examples of a talk.
    assert side(tmp_path, "*.jsonl", TRAIN) == set(range(4000)) - valid
    talks(tmp_path, "a.jsonl", range(4000, 5000))
    assert {n for n in side(tmp_path, "*.jsonl", VALID) if n < 4000} == valid


def test_the_sides_are_pinned(tmp_path):
    assert sorted(side(tmp_path, talks(tmp_path, "a.jsonl", range(0, 80, 2)), VALID)) == [
        2,
        10,
        52,
        54,
        64,
        70,
    ]


@pytest.mark.parametrize("kind", [pa.int16(), pa.float32(), pa.string(), pa.binary()])
def test_equal_values_meet_in_any_format_and_order_of_columns(tmp_path, kind):
    numbers = range(10**4, 10**4 + 300)
    (tmp_path / "a.tsv").write_text("n\ta\tb\n" + "".join(f"{n}\t{n}\t{n} 1\n" for n in numbers))
    first = pa.array(numbers).cast(pa.string() if kind == pa.binary() else kind).cast(kind)
    table = pa.table({"n": numbers, "x": first, "y": [[n, 1] for n in numbers]})
    pq.write_table(table, tmp_path / "b.parquet")
    valid = side(tmp_path, "a.tsv", VALID, "ab")
    assert side(tmp_path, "b.parquet", VALID, "yx") == valid != set()


def test_it_holds_with_a_function_a_filter_and_bad_records(tmp_path):
    valid = side(tmp_path, talks(tmp_path, "a.jsonl", range(400)), VALID)
    (tmp_path / "own.py").write_text("def odd(r, c): return r if r['n'] % 2 else None")
    with (tmp_path / "a.jsonl").open("a") as file:
        file.write('{"n": 999, "talk": null}\n')
    keys = {"prepare": [{"call": "own:odd"}], "on_error": "skip"}
    with pytest.warns(UserWarning, match="line 401: its split_by column 'talk': it has no value"):
        assert side(tmp_path, "a.jsonl", VALID, **keys) == {n for n in valid if n % 2}


def test_a_group_with_members_on_both_sides_is_on_neither(tmp_path):
    write_jsonl(tmp_path / "a.jsonl", [{"n": n, "talk": n, "x": [n]} for n in range(60)])
    low = side(tmp_path, "a.jsonl", [0, 0.5])
    pairs = [(n, n + 1) for n in range(0, 60, 2)]
    (tmp_path / "groups.txt").write_text("".join(f"{a};{b}\n" for a, b in pairs))
    keys = {"field": "x", "source": {"key": "n"}, "concat": {"groups": "groups.txt"}}
    assert side(tmp_path, "a.jsonl", [0, 0.5], **keys) == {p for p in pairs if low >= set(p)}
    assert side(tmp_path, "a.jsonl", [0.5, 1], **keys) == {p for p in pairs if not low & set(p)}


def test_a_split_by_position_warns_unless_it_is_asked_for(tmp_path):
    files = talks(tmp_path, "a.jsonl", range(200))
    job = write_job(
        tmp_path, sources={"s": {"files": files, "split": VALID}}, batch={"max_rows": 9}
    )
    with pytest.warns(UserWarning, match="source 's': split divides its 200 records by position"):
        unasked = set(rows(read_epoch(job), "n"))
    assert side(tmp_path, files, VALID, ["position"]) == unasked


def test_mistakes_are_named(tmp_path):
    files = talks(tmp_path, "a.jsonl", range(9))
    with pytest.raises(seqfeed.JobError, match="no column 'speaker'"):
        side(tmp_path, files, VALID, ["speaker"])
    job = write_job(
        tmp_path, sources={"s": {"files": files, "split_by": "n"}}, batch={"max_rows": 9}
    )
    with pytest.raises(seqfeed.JobError, match="split_by needs split"):
        read_epoch(job)
