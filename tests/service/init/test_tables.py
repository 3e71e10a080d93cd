"""Tables as people save them give the same pairs, and a first row is never lost or kept unsaid."""

import csv
import io
import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from seqfeed import DataError
from support.containers import TEXT_WRITERS, write_texts
from support.first_jobs import init, sentences, write_lines
from support.jobs import write_jsonl

EN = [*sentences("en", 20), 'He said "yes, two", and left.', "One; two."]
DE = [*sentences("de", 20), "Er sagte „ja, zwei“, und ging.", "Eins; zwei."]
PAIRS = [list(pair) for pair in zip(EN, DE, strict=True)]


def as_csv(rows, **options):
    csv.writer(text := io.StringIO(), **options).writerows(rows)
    return text.getvalue()


@settings(max_examples=12)
@given(
    name=st.sampled_from(["a.csv", "a.tsv", "A.CSV"]),
    delimiter=st.sampled_from(",;\t|"),
    header=st.sampled_from([None, ["src", "trg"], ["en", "de"], ["Source Text", "Target Text"]]),
    above=st.sampled_from([[], [[]], [["Our corpus"], []], [["Our corpus", ""]]]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    is_numbered=st.booleans(),
    encoding=st.sampled_from(["utf-8", "utf-8-sig"]),
)
def test_every_way_to_save_a_table_gives_its_pairs(
    tmp_path_factory, name, delimiter, header, above, quoting, is_numbered, encoding
):
    rows = [[n, *pair] if is_numbered else pair for n, pair in enumerate(PAIRS)]
    top = [[""] * is_numbered + header] if header else []
    path = tmp_path_factory.mktemp("table") / name
    text = as_csv(above + top + rows, delimiter=delimiter, quoting=quoting)
    path.write_bytes(text.encode(encoding))
    job = init(path, out=path.with_name("job.toml"))
    assert (job.texts("src"), job.texts("trg")) == (EN, DE)
    assert ("is taken for the header" if header else "is taken for data") in job.told


@pytest.mark.parametrize(("name", "delimiter"), [("a.tsv", "\t"), ("a.txt", "\t"), ("a", " ||| ")])
def test_quotes_in_plain_columns_stay_text(name, delimiter):
    pairs = [*PAIRS, ['"Go on," he said.', '"Weiter']]
    job = init(write_lines(name, [delimiter.join(pair) for pair in pairs]))
    assert [job.texts("src"), job.texts("trg")] == [list(side) for side in zip(*pairs, strict=True)]


def test_commas_and_indents_make_no_columns_of_plain_text():
    lines = [f"\t{text}, and so on" for text in EN]
    assert init(write_lines("a.txt", lines)).documents() == sorted(list(t.encode()) for t in lines)


def test_the_line_that_is_named_is_the_one_to_change():
    job = init(write_lines("a.tsv", ["\t".join(pair) for pair in PAIRS]))
    number = int(
        job.told.partition(": This takes column 1 for the source")[0].rpartition("Line ")[2]
    )
    assert job.path.read_text().split("\n")[number - 1] == 'columns = ["src", "trg"]'


def test_shards_that_are_saved_differently_become_two_sources():
    write_lines("wmt14.tsv", ["\t".join(pair) for pair in PAIRS])
    write_lines("wmt19.tsv", ["\t".join(pair) for pair in [["en", "de"], *PAIRS]])
    assert sorted(init("wmt*").texts("src")) == sorted(EN * 2)


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_another_encoding_is_named_and_never_guessed(encoding):
    write_lines("a.tsv", ["\t".join(pair) for pair in PAIRS], encoding=encoding)
    with pytest.raises(DataError, match="set --encoding"):
        init("a.tsv")
    assert init("a.tsv", "--encoding", encoding).texts("trg") == DE


def test_a_bad_record_stops_it_unless_a_flag_skips_it():
    write_lines("a.tsv", ["\t".join(pair) for pair in [*PAIRS, ["a", "b", "c"]]])
    with pytest.raises(DataError, match=r"(?s)line 23: it has 3 fields.*--skip-bad-records"):
        init("a.tsv")
    assert "skipped 1 bad records" in init("a.tsv", "--skip-bad-records").told


def test_an_empty_column_does_no_harm():
    assert init(write_lines("a.tsv", [f"{text}\t" for text in EN])).documents() == sorted(
        list(text.encode()) for text in EN
    )


@pytest.mark.parametrize(("name", "indent"), [("a.jsonl", 1), ("a.jsonl", None), ("a.txt", 1)])
def test_an_array_of_objects_is_read_under_any_name(name, indent):
    Path(name).write_text(json.dumps([{"src": a, "trg": b} for a, b in PAIRS], indent=indent))
    assert init(name).texts("trg") == DE


def test_records_under_a_key_are_not_taken_for_one_record():
    Path("a.json").write_text(json.dumps({"version": "1", "data": [{"text": t} for t in EN]}))
    with pytest.raises(DataError, match="with its records under 'data'"):
        init("a.json")


def test_pairs_inside_objects_are_found():
    records = [{"id": str(n), "translation": {"en": a, "de": b}} for n, (a, b) in enumerate(PAIRS)]
    job = init(write_jsonl("a.jsonl", records))
    assert (job.texts("src"), job.texts("trg")) == (EN, DE)
    assert "'translation.en' is taken for the source" in job.told
    assert "These columns are not used: 'id'" in job.told


def test_limits_keep_all_but_outliers_and_empty_sides():
    pairs = [*PAIRS * 20, ["long " * 500, "lang"], ["", "leer"]]
    job = init(write_jsonl("a.jsonl", [{"src": a, "trg": b} for a, b in pairs]))
    assert job.texts("src") == EN * 20
    assert job.keys["fields"]["src"]["max_length"] == 256
    assert "1 dropped (src is too long)" in job.told


def test_texts_with_classes_are_not_packed():
    Path("a.csv").write_text(as_csv([["review", "label"], *([t, n % 2] for n, t in enumerate(EN))]))
    job = init("a.csv")
    assert job.texts("input_ids") == EN
    assert job.rows("labels") == [n % 2 for n in range(len(EN))]


@pytest.mark.parametrize("name", sorted(TEXT_WRITERS.keys() - {"oggzip"}))
def test_every_format_gives_a_job_that_reads_its_texts(tmp_path, name):
    path, column = write_texts(tmp_path, name, EN)
    fields = init(path).keys["fields"]
    assert column in [keys.get("column", field) for field, keys in fields.items()]


def test_any_other_table_gives_the_columns_that_a_batch_can_hold():
    records = [{"x": [n, 0.5], "y": n, "tags": ["a"], "maybe": n or None} for n in range(9)]
    job = init(write_jsonl("a.jsonl", records))
    assert list(job.keys["fields"]) == ["x", "y"]
    assert job.rows("y") == list(range(9))
    assert "These columns are not used: 'tags', 'maybe'" in job.told
