"""TSV and CSV as Excel and pandas write them, and rows that look like a header."""

import csv
import io

import pytest

from seqfeed import DataError
from support.containers import read_fields, saved
from support.jobs import read_epoch, write_job

PAIRS = {"src": ["yes", "no, sir"], "trg": ["ja", "nein"]}
TABLE = "src;trg\r\nyes;ja\r\nno, sir;nein\r\n"
GLOSSARY = "river|Fluss\nsource|target\nsea|Meer\n"
COLUMNS = ["source", "target"]
delimited = pytest.mark.parametrize(("name", "delimiter"), [("a.tsv", "\t"), ("a.csv", ",")])


@pytest.mark.parametrize("name", ["a.csv", "a.tsv"])
@pytest.mark.parametrize(
    ("content", "keys"),
    [
        ("sep=;\r\n" + TABLE, {}),
        ('\ufeff"SEP=;"\r\n' + TABLE, {}),
        ("sep=\t\r\n" + TABLE.replace(";", "\t"), {}),
        ("sep=;\r\n" + TABLE, {"delimiter": ";"}),
        ("sep=;\r\n" + TABLE, {"delimiter": ";", "skip_rows": 1}),
        ("sep=;\r\nA title\r\n" + TABLE, {"skip_rows": 2}),
        ("sep=;\r\n" + TABLE.partition("\n")[2], {"columns": ["src", "trg"]}),
    ],
)
def test_excels_first_line_tells_the_delimiter(tmp_path, name, content, keys):
    assert read_fields(tmp_path, saved(tmp_path, name, content), **keys) == PAIRS


def test_the_sep_line_counts_as_a_line_and_must_agree_with_the_job(tmp_path):
    path = saved(tmp_path, "a.csv", "sep=;\r\n" + TABLE + "a;b;c\r\n")
    with pytest.raises(DataError, match=r"a\.csv, line 5: it has 3 fields"):
        read_fields(tmp_path, path)
    with pytest.raises(DataError, match="starts with 'sep=;', but delimiter is ','"):
        read_fields(tmp_path, path, delimiter=",")


@delimited
@pytest.mark.parametrize("title", ["", "A glossary\n"])
def test_a_file_without_a_header_has_none_to_repeat(tmp_path, name, delimiter, title):
    path = saved(tmp_path, name, title + GLOSSARY.replace("|", delimiter))
    assert read_fields(tmp_path, path, columns=COLUMNS, skip_rows=title.count("\n")) == {
        "source": ["river", "source", "sea"],
        "target": ["Fluss", "target", "Meer"],
    }


@delimited
def test_a_skipped_header_may_not_come_again(tmp_path, name, delimiter):
    path = saved(tmp_path, name, f"source|target\n{GLOSSARY}".replace("|", delimiter))
    with pytest.raises(DataError, match="line 3: it repeats the header"):
        read_fields(tmp_path, path, columns=COLUMNS, skip_rows=1)


@pytest.mark.parametrize(("quoting", "count"), [(csv.QUOTE_MINIMAL, 1), (csv.QUOTE_ALL, 20)])
def test_a_quoted_tsv_warns_with_advice_that_works(tmp_path, quoting, count):
    texts = ["Good morning."] * 20 + ['She said "no".']
    csv.writer(text := io.StringIO(), delimiter="\t", quoting=quoting).writerows(enumerate(texts))
    path, keys = saved(tmp_path, "a.tsv", text.getvalue()), {"columns": ["n", "src"]}
    told = rf"""'src' looks quoted, in {count} of .*set format = "csv" and delimiter = "\\t\""""
    for _ in ("cold", "warm"):
        with pytest.warns(UserWarning, match=told):
            read_fields(tmp_path, path, {"src": {}}, **keys)
    assert read_fields(tmp_path, path, format="csv", delimiter="\t", **keys)["src"] == texts


def test_speech_in_quotes_is_clean_data(tmp_path):
    texts = ['"No."', '"Yes," she said.', 'A 5" disk', '"An ""odd"" one."', "Plain."]
    assert read_fields(tmp_path, saved(tmp_path, "a.tsv", "\n".join(["src", *texts]))) == {
        "src": texts
    }


def test_a_quoted_tab_is_a_bad_record_that_names_the_key(tmp_path):
    with pytest.raises(DataError, match=r'line 2: it has 3 fields.*set format = "csv"'):
        read_fields(tmp_path, saved(tmp_path, "a.tsv", 'src\ttrg\n"a\tb"\tc\n'))


def test_a_quoted_tsv_that_is_joined_warns_once(tmp_path):
    (tmp_path / "more.tsv").write_text('id\ttext\n1\t"say ""a"""\n2\t"say ""b"""\n')
    for number in (1, 2):
        (tmp_path / f"{number}.jsonl").write_text(f'{{"id": {number}}}\n')
    source = {"files": "*.jsonl", "key": "id", "join": [{"files": "more.tsv", "key": "id"}]}
    with pytest.warns(UserWarning, match="'text' looks quoted, in 2 of its"):
        read_epoch(write_job(tmp_path, sources={"s": source}, batch={"max_rows": 9}))
