"""Text, TSV, CSV, JSONL and job files, as people really save them."""

import csv
import gzip
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from seqfeed import DataError, Error, JobError
from seqfeed_service.formats.common import lines
from support.containers import read_fields, read_raw, saved, write_texts
from support.jobs import read_epoch, rows, write_job

BOM = "\ufeff"
CLEAN = {"src": ["NA", "007"], "trg": ["null", "grüß dich"]}
TABLE = "src|trg\nNA|null\n007|grüß dich\n"
JSONL = '{"src": "NA", "trg": "null"}\n{"src": "007", "trg": "grüß dich"}\n'
PAIR = {"src": {}, "trg": {}}
delimited = pytest.mark.parametrize(("name", "delimiter"), [("a.tsv", "\t"), ("a.csv", ",")])


def test_only_lf_ends_a_line(tmp_path):
    odd = "a\rb\u2028c\x0b\x0c\x85d"
    for name, content in [
        ("a.txt", f"{odd}\r\nlast"),
        ("a.tsv", f"text\r\n{odd}\r\nlast"),
        ("a.csv", f"text\r\n{odd}\r\nlast"),
        ("a.jsonl", '{"text":\r"a\\rb\u2028c\\u000b\\f\x85d"}\r\n{"text": "last"}'),
    ]:
        assert read_fields(tmp_path, saved(tmp_path, name, content)) == {"text": [odd, "last"]}


def test_parallel_files_of_unequal_length_are_named_with_their_counts(tmp_path):
    files = {"src": saved(tmp_path, "a.en", "a\nb\nc\n").name, "trg": "a.de"}
    saved(tmp_path, "a.de", "a\nb")
    with pytest.raises(DataError, match=r"a\.en has 3 lines but .*a\.de has 2 lines"):
        read_fields(tmp_path, files)


@pytest.mark.parametrize(
    ("stems", "source", "target"),
    [
        (["news", "news.dev", "de_blog"], "{}.en", "{}.de"),
        (["1", "2", "10"], "src{}.txt", "trg{}.txt"),
        (["a", "a.b"], "english-{}", "{}-German"),
    ],
)
def test_globs_match_parallel_files_by_name(tmp_path, stems, source, target):
    for stem in stems:
        saved(tmp_path, source.format(stem), stem), saved(tmp_path, target.format(stem), stem)
    found = read_fields(tmp_path, {"src": source.format("*"), "trg": target.format("*")})
    assert found["src"] == found["trg"]
    assert sorted(found["src"]) == sorted(stems)


def test_parallel_files_with_other_names_must_be_listed(tmp_path):
    for name in ("a.en", "b.en", "a.de", "c.de"):
        saved(tmp_path, name, name)
    with pytest.raises(JobError, match=r"which file is line-parallel to .*b\.en"):
        read_fields(tmp_path, {"src": "*.en", "trg": "*.de"})
    listed = {"src": ["b.en", "a.en"], "trg": ["a.de", "c.de"]}
    assert read_fields(tmp_path, listed) == listed


def test_skipping_hides_no_fault_of_the_whole_file(tmp_path):
    def read(name, content):
        sources = {"a": {"files": saved(tmp_path, name, content).name}}
        read_epoch(write_job(tmp_path, on_error="skip", sources=sources, batch={"max_rows": 9}))

    for content in ('[\n{"a": 1},\n{"a": 2}\n]', '[{"a": 1},\n{"a": 2}\n]', '{\n"a": 1\n}'):
        with pytest.raises(DataError, match="one JSON value over several lines"):
            read("a.jsonl", content)
    with pytest.raises(DataError, match="one JSON value over several lines"):
        read("a.json", '{\n"a": 1\n}')
    with pytest.raises(DataError, match=r"keeps 0 of 2 .*a\.jsonl, line 1.*cannot be batched"):
        read("a.jsonl", '{"a": ["x"]}\n' * 2)


def test_a_prepare_function_takes_fields_out_of_an_object(tmp_path):
    saved(tmp_path, "mine.py", 'def pair(record, context):\n    return record["translation"]')
    saved(tmp_path, "a.jsonl", '{"translation": {"en": "yes", "de": "ja"}}')
    keys = {"sources": {"a": {"files": "a.jsonl"}}, "prepare": [{"call": "mine:pair"}]}
    (batch,) = read_epoch(write_job(tmp_path, batch={"max_rows": 9}, **keys))
    assert dict(batch) == {"en": ["yes"], "de": ["ja"]}


def test_a_readme_among_the_shards_is_no_data(tmp_path):
    (tmp_path / "d").mkdir()
    for name in ("README.txt", "Readme.md", "LICENSE", "readme-corpus.txt"):
        saved(tmp_path / "d", name, name)
    assert read_fields(tmp_path, "d") == {"text": ["readme-corpus.txt"]}


@pytest.mark.parametrize("marked", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
@pytest.mark.parametrize("told", ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-be", "utf-32"])
def test_a_byte_order_mark_is_never_read_as_another_encoding(tmp_path, marked, told):
    (tmp_path / "a.txt").write_bytes(f"{BOM}grüß\n".encode(marked))
    family = marked.removesuffix("-le").removesuffix("-be")
    if told.removesuffix("-sig") in (family, marked):
        assert read_fields(tmp_path, "a.txt", encoding=told) == {"text": ["grüß"]}
    else:
        with pytest.raises(DataError, match=f'set encoding = "{family}"'):
            read_fields(tmp_path, "a.txt", encoding=told)


@pytest.mark.parametrize("piece_bytes", [5, 1 << 20])
def test_a_blank_line_on_one_side_affects_its_own_pair_only(tmp_path, monkeypatch, piece_bytes):
    monkeypatch.setattr(lines, "PIECE_BYTES", piece_bytes)
    saved(tmp_path, "a.en", "one\n\nthree\nfour\n"), saved(tmp_path, "a.de", "1\n2\n3\n\n")
    files = {"src": "a.en", "trg": "a.de"}
    assert read_fields(tmp_path, files) == {
        "src": ["one", "", "three", "four"],
        "trg": ["1", "2", "3", ""],
    }
    tokens = {"tokenizer": "bytes", "eos": False, "min_length": 1}
    assert read_fields(tmp_path, files, {"src": tokens, "trg": tokens}) == {
        "src": [list(b"one"), list(b"three")],
        "trg": [list(b"1"), list(b"3")],
    }


def test_quotes_are_text_in_tsv_and_rules_in_csv(tmp_path):
    assert read_raw(saved(tmp_path, "a.tsv", 'a\tb\n"x\ty\n"z"\t""\n')) == [
        {"a": '"x', "b": "y"},
        {"a": '"z"', "b": '""'},
    ]
    assert read_raw(saved(tmp_path, "a.csv", 'a,b\n"x,\r\n\n""y""",5" disk\n')) == [
        {"a": 'x,\r\n\n"y"', "b": '5" disk'}
    ]


@delimited
@pytest.mark.parametrize(("row", "count"), [("x|y|z", 3), ("x", 1)])
def test_a_field_too_many_or_too_few_is_a_bad_record(tmp_path, name, delimiter, row, count):
    path = saved(
        tmp_path, name, f"src|trg\nNA|null\n\n{row}\n007|grüß dich".replace("|", delimiter)
    )
    with pytest.raises(DataError, match=f"{name}, line 4: it has {count} fields where 2"):
        read_fields(tmp_path, path)
    with pytest.warns(UserWarning, match=f"{name}, line 4"):
        assert read_fields(tmp_path, path, job={"on_error": "skip"}) == CLEAN


def test_csv_counts_the_lines_inside_cells(tmp_path):
    with pytest.raises(DataError, match=r"a\.csv, line 6: its quotes break"):
        read_fields(tmp_path, saved(tmp_path, "a.csv", 'x\na,b\n"1\n\n",2\n"3"4,5\n'), skip_rows=1)


def test_an_open_quote_is_never_skipped_with_the_records_that_it_swallows(tmp_path):
    path = saved(tmp_path, "a.csv", 'a,b\n1,2\n"3,4\n5,6\n7,8\n')
    with pytest.raises(DataError, match=r"a\.csv, line 3: its quotes break"):
        read_fields(tmp_path, path, job={"on_error": "skip"})


@pytest.mark.parametrize("name", ["text", "tsv", "csv", "jsonl"])
def test_a_bom_in_any_shard_changes_nothing(tmp_path, name):
    path, _ = write_texts(tmp_path, name, ["a", "b"])
    (folder := tmp_path / "shards").mkdir()
    marked = BOM.encode() + path.read_bytes()
    saved(folder, f"1{path.suffix}", path.read_bytes()), saved(folder, f"2{path.suffix}", marked)
    saved(folder, f"3{path.suffix}.gz", gzip.compress(marked))
    assert read_fields(tmp_path, folder)["text"] == ["a", "b"] * 3


@pytest.mark.parametrize(
    ("line", "why"),
    [
        (b'{"src": "a", "trg"', "it is not JSON"),
        (b'["a", "b"]', "it holds a JSON list"),
        (b'{"src": "a"}', "field 'trg': it has no value"),
        (b'{"src": "a", "trg": null}', "field 'trg': it has no value"),
        (b'{"src": "a", "trg": 7}', "field 'trg': it holds a number, where most hold text"),
        (b'{"src": "a", "trg": "\\ud800"}', "field 'trg': its value cannot be batched"),
        (b'{"src": "a", "trg": "\xfc"}', "it is not valid UTF-8"),
        (b'{"src": "a", "trg": ' + b"9" * 5000 + b"}", "its JSON holds a number with thousands"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_json_meets_the_error_policy(tmp_path, line, why):
    path = saved(tmp_path, "a.jsonl", JSONL.encode() + line)
    with pytest.raises(DataError, match=f"a.jsonl, line 3: {why}"):
        read_fields(tmp_path, path)
    with pytest.warns(UserWarning, match="skipped 1 bad"):
        assert read_fields(tmp_path, path, job={"on_error": "skip"}) == CLEAN


@delimited
@pytest.mark.parametrize(
    "untidy",
    [
        BOM + TABLE.replace("\n", "\r\n"),
        TABLE.rstrip(),
        "\n" + TABLE.replace("\n", "\n \n|\n"),
        TABLE.replace("\n", "||\n"),
        TABLE.replace("src|trg", " SRC |Trg"),
        "trg|note|src\nnull||NA\ngrüß dich|x|007\n",
        "|src|trg\n0|NA|null\n1|007|grüß dich\n",
    ],
)
def test_untidy_tables_give_the_clean_result(tmp_path, name, delimiter, untidy):
    path = saved(tmp_path, name, untidy.replace("|", delimiter))
    assert read_fields(tmp_path, path, PAIR) == CLEAN


def test_csv_typed_with_spaces_after_its_commas(tmp_path):
    spaced = saved(tmp_path, "a.csv", 'src, trg\nNA, null\n007, "grüß dich"\n')
    assert read_fields(tmp_path, spaced) == CLEAN
    assert read_raw(saved(tmp_path, "b.csv", "a,b\n1, 2\n")) == [{"a": "1", "b": " 2"}]


@delimited
@pytest.mark.parametrize("fields", [PAIR, None], ids=["declared", "every column"])
@pytest.mark.parametrize(
    ("untidy", "encoding", "cause", "remedy"),
    [
        (TABLE.replace("|", ";"), "utf-8", "separated by ';', set delimiter", {"delimiter": ";"}),
        ("Pairs\n\n" + TABLE, "utf-8", "title.*set skip_rows", {"skip_rows": 1}),
        (
            "Pairs|\n" + TABLE,
            "utf-8",
            "skip_rows if the file starts with a title",
            {"skip_rows": 1},
        ),
        (TABLE, "utf-16", 'set encoding = "utf-16"', {"encoding": "utf-16"}),
        (TABLE, "utf-16-le", 'try encoding = "utf-16-le"', {"encoding": "utf-16-le"}),
        (TABLE, "cp1252", "line 3: it is not valid UTF-8.*set encoding", {"encoding": "cp1252"}),
        (TABLE.replace("\n", "\r"), "utf-8", "end its lines with CR", None),
        (TABLE * 2, "utf-8", "line 4: it repeats the header", None),
        (TABLE.replace("trg", "src"), "utf-8", "the header has 'src' twice", None),
    ],
)
def test_other_tables_get_a_message_whose_advice_works(
    tmp_path, name, delimiter, fields, untidy, encoding, cause, remedy
):
    path = saved(tmp_path, name, untidy.replace("|", delimiter).encode(encoding))
    with pytest.raises(Error, match=f"{name}.*{cause}"):
        read_fields(tmp_path, path, fields)
    if remedy:
        assert read_fields(tmp_path, path, fields, **remedy) == CLEAN


@delimited
def test_a_header_and_columns_must_agree(tmp_path, name, delimiter):
    table = TABLE.replace("|", delimiter)
    for columns in (["src", "trg"], ["trg", "src"], ["id", "TRG", "src"]):
        with pytest.raises(DataError, match="starts with a header"):
            read_fields(tmp_path, saved(tmp_path, name, table), columns=columns)
    bare = saved(tmp_path, f"bare-{name}", table.partition("\n")[2])
    with pytest.raises(JobError, match="if it has none, set columns"):
        read_fields(tmp_path, bare, PAIR)
    assert read_fields(tmp_path, bare, columns=["src", "trg"]) == CLEAN


def test_tsv_with_every_cell_in_quotes_is_sent_to_csv(tmp_path):
    path = saved(tmp_path, "a.tsv", '"src"\t"trg"\n"NA"\t"null"\n"007"\t"grüß dich"\n')
    with pytest.raises(DataError, match=r'set format = "csv" and delimiter = "\\t"'):
        read_fields(tmp_path, path)
    assert read_fields(tmp_path, path, format="csv", delimiter="\t") == CLEAN


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (gzip.compress(b"a\n"), "is gzip data; give it a name"),
        (b"PK\x03\x04\x14\x00", "is a zip archive or a spreadsheet"),
        (b"version https://git-lfs.github.com/spec/v1\n", "is a Git LFS pointer"),
    ],
    ids=["gzip", "zip", "lfs"],
)
def test_a_file_that_is_not_text_says_what_it_is(tmp_path, content, cause):
    with pytest.raises(DataError, match=f"a.txt {cause}"):
        read_raw(saved(tmp_path, "a.txt", content))


def test_untidy_jsonl_gives_the_clean_result(tmp_path):
    untidy = BOM + "\r\n  " + JSONL.replace("\n", " \r\n\t\r\n").replace('"src"', '"SRC"')
    assert read_fields(tmp_path, saved(tmp_path, "a.jsonl", untidy), PAIR) == CLEAN


def test_untidy_job_files(tmp_path):
    saved(tmp_path, "a.jsonl", JSONL)
    job = '# Grüße\n[sources.a]\nfiles = "a.jsonl"\nformat = "JSONL"\n[batch]\nmax_rows = 2'
    untidy = saved(tmp_path, "a.toml", BOM + job.replace("\n", " \r\n\r\n\t"))
    assert rows(read_epoch(untidy), "src") == CLEAN["src"]
    for content, cause in [
        (job.encode("utf-16"), "not UTF-8"),
        (job.encode("cp1252"), "not UTF-8"),
        (job.replace('"a.jsonl"', "“a.jsonl”"), "not valid TOML.*line 3"),
        (job.replace("max_rows", "Max_Rows"), "Max_Rows"),
    ]:
        with pytest.raises(JobError, match=f"b.toml.*{cause}"):
            read_epoch(saved(tmp_path, "b.toml", content))


@given(
    table=st.lists(st.lists(st.text('ab",\r\n\t ü'), min_size=2, max_size=2), max_size=5),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    piece_bytes=st.integers(8, 40),
)
def test_csv_gives_back_what_was_written(tmp_path, table, quoting, piece_bytes):
    table = [[first, f"x{second}"] for first, second in table]
    csv.writer(text := io.StringIO(), quoting=quoting).writerows([["first", "second"], *table])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lines, "PIECE_BYTES", piece_bytes)
        found = read_raw(saved(tmp_path, "a.csv", text.getvalue()))
    assert [list(row.values()) for row in found] == table
