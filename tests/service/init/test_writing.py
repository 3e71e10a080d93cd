"""The file that is written, its paths, and the user's text in it and on the terminal."""

import csv
import os
import subprocess
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from seqfeed import Error
from support.chat import write_tokenizer
from support.first_jobs import init, sentences, write_lines
from support.jobs import write_jsonl

EN, DE = sentences("en"), sentences("de")
ODD = st.text("a \"'\\\n\r\t\x1b\x7f\x9b\u202e\u2028#=[]{}*?$`~-ü", min_size=1, max_size=6)


def is_safe_to_show(text):
    return all(each.isprintable() for each in text.split("\n"))


def test_nothing_is_overwritten_not_even_through_a_link():
    write_lines("a.txt", EN)
    Path("job.toml").write_text("mine")
    Path("link.toml").symlink_to("absent.toml")
    for out in ("job.toml", "link.toml"):
        with pytest.raises(Error, match="is there already"):
            init("a.txt", out=out)
    assert Path("job.toml").read_text() == "mine"
    assert sorted(os.listdir()) == ["a.txt", "job.toml", "link.toml"]


def test_the_trial_leaves_nothing_in_any_cache(monkeypatch):
    monkeypatch.setenv("SEQFEED_SHARED_CACHE", os.environ["SEQFEED_CACHE"])
    init(write_lines("a.txt", EN))
    assert not os.listdir(os.environ["SEQFEED_CACHE"])


def test_paths_count_from_the_jobs_folder_and_move_with_it(tmp_path, monkeypatch):
    Path("project").mkdir()
    monkeypatch.chdir("project")
    files = write_lines("data/a.en", EN), write_lines("data/a.de", DE)
    job = init(*files, "--tokenizer", write_tokenizer("model"), out="jobs/new/a.toml")
    expected = job.rows("trg")
    monkeypatch.chdir(tmp_path)
    Path("project").rename("moved")
    assert job._replace(path=Path("moved/jobs/new/a.toml")).rows("trg") == expected


def test_paths_are_right_where_links_lead_elsewhere():
    write_lines("far/a.en", EN)
    write_lines("a.de", DE)
    Path("far/down").mkdir()
    Path("link").symlink_to("far/down")
    job = init("link/../a.en", "a.de", out="link/job.toml")
    assert job.texts("src") == EN


@settings(max_examples=10)
@given(file=ODD, column=ODD, out=ODD)
@example(file="~", column="a\nevil = 1", out="-a $(b) '")
@example(file="[a]*", column='"""', out="\x1b[2J\n'\\")
def test_odd_names_stay_text(tmp_path_factory, file, column, out):
    os.chdir(tmp_path_factory.mktemp("odd"))
    records = [{column: [n], f"{column}b": None if n else 1} for n in range(3)]
    job = init("./" + write_jsonl(f"{file}.jsonl", records), out=f"./{out}.toml")
    assert job.rows(column) == [[0], [1], [2]]
    assert is_safe_to_show(job.printed + job.path.read_text())
    script = 'seqfeed() { printf "%s\\0" "$@"; }; ' + job.printed.splitlines()[-1]
    passed = subprocess.run(["bash", "-c", script], capture_output=True, check=True).stdout
    command, path, _ = os.fsdecode(passed).split("\0")
    assert (command, Path(path).absolute()) == ("peek", job.path)
    assert not path.startswith(("-", "~"))


def test_a_header_with_a_line_end_stays_in_its_comment():
    with open("a.csv", "w", newline="") as file:
        rows = [[n, text] for n, text in enumerate(EN)]
        csv.writer(file).writerows([["x\nseed = 2", "text"], *rows])
    assert init("a.csv").keys["seed"] == 1


def test_a_name_that_toml_cannot_hold_is_refused():
    with pytest.raises(Error, match="is not UTF-8"):
        init(write_lines(os.fsdecode(b"caf\xe9.txt"), EN))
    with pytest.raises(Error, match="is not UTF-8"):
        init(write_lines("a.txt", EN), "--tokenizer", write_lines(os.fsdecode(b"\xe9"), ["<unk>"]))


def test_a_tokenizer_that_is_not_there_is_named_with_the_forms_that_serve():
    with pytest.raises(Error, match=r"--tokenizer: there is no file .*gpt2; .* hf:NAME"):
        init(write_lines("a.txt", EN), "--tokenizer", "gpt2")


def test_the_unused_columns_of_a_table_without_a_header_are_named():
    lines = [f"{number}\t{text}\t{text}" for number, text in enumerate(EN)]
    assert "you may rename them: 'column1'" in " ".join(
        init(write_lines("a.tsv", lines)).told.split()
    )
