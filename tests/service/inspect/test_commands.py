"""`seqfeed peek`, `inspect` and `cat`. The in-process stream is the reference for all three."""

import json
import subprocess

import numpy as np
import pytest
import soundfile
from typer.testing import CliRunner

from seqfeed import Error
from seqfeed_service.cli.main import app
from support.containers import files_job, read_fields, recordio_bytes, recordio_record, saved
from support.jobs import examples, pairs_job, read_epoch, reference, write_job, write_jsonl
from support.processes import SEQFEED, run_seqfeed

BYTES = {"text": {"tokenizer": "bytes", "bos": True}}


def output(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def report(job, *flags):
    return json.loads(output("inspect", job, "--json", *flags))


def records_job(folder, records, fields=None, **job):
    return files_job(folder, write_jsonl(folder / "a.jsonl", records), fields, job)


def test_peek_decodes_and_shows_the_padding(tmp_path):
    job = records_job(tmp_path, [{"text": "grüß dich"}, {"text": "\x1b[2J\n"}], BYTES)
    assert output("peek", job).splitlines() == [
        "epoch 0, step 0: 2 rows",
        "  text  int32 [2, 13], 23.1% padding",
        "  row 0: data #0",
        f"    from {tmp_path}/a.jsonl, line 1",
        "    text  ████████████ 13/13  <bos>grüß dich<eos>",
        "  row 1: data #1",
        f"    from {tmp_path}/a.jsonl, line 2",
        "    text  ██████░░░░░░  7/13  <bos>\\x1b[2J\\n<eos> <pad>*6",
        "",
    ]
    assert "257 27 91 50 74 10 258 <pad>*6" in output("peek", job, "--ids")


def test_peek_shows_the_batches_that_a_trainer_gets(tmp_path):
    job = pairs_job(tmp_path, {"a": 50, "b": 50})
    with reference(job) as loader:
        loader.set_epoch(2)
        expected = [f"{source} #{id_}" for source, id_ in examples(list(loader)[:3])]
    lines = output("peek", job, "--epoch", 2, "--batches", 3, "--rows", 99).splitlines()
    assert [line.partition(": ")[2] for line in lines if line.startswith("  row")] == expected


def test_peek_sums_up_floats_and_shortens_what_is_long(tmp_path):
    record = {"frames": [[-1.0, 3.0]] * 50, "weights": [0.1], "n": 7, "text": "x" * 500}
    job = records_job(tmp_path, [record])
    shown = output("peek", job)
    assert "float64 [1, 50, 2]" in shown
    assert "50/50  from -1 to 3, mean 1\n" in shown
    assert "1/1  0.1\n" in shown
    assert f" {'x' * 120}…\n" in shown
    assert "x" * 500 in output("peek", job, "--full")


def test_fillers_and_empty_rows_are_shown_but_not_counted_or_written(tmp_path):
    records = [{"ids": [number]} for number in range(3)]
    job = records_job(tmp_path, records, batch={"max_tokens": 8, "shapes": [4], "per_step": 4})
    shown = output("peek", job, "--batches", 4)
    assert "a filler" in shown
    assert "no example" in shown
    assert sorted(output("cat", job).split()) == ["0", "1", "2"]
    measured = report(job)["measured"]
    assert (measured["rows"], measured["batches"], measured["steps"]) == (3, 4, 1)


def test_what_a_function_makes_and_prints(tmp_path):
    code = "def collate(rows):\n    print('noise')\n    return {'n': [1] * len(rows), 'all': 5}\n"
    saved(tmp_path, "looking_collate.py", code)
    batch = {"max_rows": 2, "collate": "looking_collate:collate"}
    job = records_job(tmp_path, [{"ids": [1, 2]}, {"ids": [3]}], batch=batch)
    assert "  all  5\n" in output("peek", job)
    assert report(job)["measured"]["rows"] == 2
    assert output("cat", job, "--field", "n") == "1\n1\n"
    with pytest.raises(Error, match="field 'all' is not one value a row"):
        output("cat", job)


def test_cat_follows_the_stream_over_epochs(tmp_path):
    job = pairs_job(tmp_path, {"a": 40})
    with reference(job) as loader:
        loader.set_epoch(1)
        batches = [*loader, *loader]
    expected = [
        "\t".join(" ".join(map(str, b[f][row, : b.lengths[f][row]])) for f in ("trg", "src"))
        for b in batches
        for row in range(b.size)
    ]
    flags = ["--epoch", 1, "--epochs", 2, "--header", "--field", "trg", "--field", "src"]
    assert output("cat", job, *flags).splitlines() == ["trg\tsrc", *expected]


def test_cat_keeps_each_value_in_its_cell_and_can_be_read_again(tmp_path):
    floats = {"type": "floats", "dtype": "float32"}
    fields = BYTES | {"w": floats, "n": {}}
    records = [{"text": 'a\tb\r\n"ü', "w": [0.1, 2] + [1] * 7, "n": 7}]
    job = records_job(tmp_path, records, fields)
    written = output("cat", job, "--header")
    assert written == f'text\tw\tn\na\\tb\\r\\n"ü\t0.1 2.0{" 1.0" * 7}\t7\n'
    before = read_fields(tmp_path, "a.jsonl", {"w": fields["w"]})
    assert read_fields(tmp_path, saved(tmp_path, "b.tsv", written), {"w": fields["w"]}) == before


def test_cat_writes_word_alignments_as_pairs(tmp_path):
    fields = {"src": {"tokenizer": "bytes"}, "trg": {"tokenizer": "bytes"}}
    fields["links"] = {"type": "word_alignment"}
    job = records_job(tmp_path, [{"src": "ab", "trg": "cde", "links": "0-0 1-2"}], fields)
    assert output("cat", job).startswith("ab\tcde\t0-0 1-2")


def test_cat_refuses_bytes_that_are_not_text_and_unknown_fields(tmp_path):
    path = saved(tmp_path, "a.rec", recordio_bytes([recordio_record(1, 2, b"\xff\xd8")]))
    job = files_job(tmp_path, path)
    assert "2 bytes: b'\\xff\\xd8'" in output("peek", job)
    with pytest.raises(Error, match="field 'payload' holds bytes that are not text"):
        output("cat", job)
    with pytest.raises(Error, match="no field 'lable'; did you mean 'label'"):
        output("cat", job, "--field", "lable")


def test_an_endless_cat_ends_quietly_when_its_reader_does(tmp_path):
    command = [*SEQFEED, "cat", pairs_job(tmp_path), "--epochs", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert all(process.stdout.readline().count(b"\t") == 1 for _ in range(500))
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_inspect_says_what_was_dropped_and_why(tmp_path):
    lines = [json.dumps({"ids": [1] * length}) for length in range(1, 13)] + ["{oops"]
    saved(tmp_path, "a.jsonl", "\n".join(lines))
    job = files_job(tmp_path, "a.jsonl", {"ids": {"max_length": 9}}, {"on_error": "skip"}, repeat=2)
    done = run_seqfeed("inspect", job, "--json")
    assert done.stderr.startswith("seqfeed: source 'data': skipped 1 bad")
    source = json.loads(done.stdout)["sources"]["data"]
    assert (source["records"], source["kept"], source["passes_per_epoch"]) == (13, 9, 2)
    assert sorted(source["dropped"].values()) == [1, 3]
    assert "a.jsonl, line 13: it is not JSON" in source["bad_records"][0]
    assert source["lengths"]["ids"] == {
        "min": 1,
        "median": 5,
        "mean": 5,
        "p99": 9,
        "max": 9,
        "histogram": [{"from": n, "to": n, "count": 1} for n in range(1, 10)],
    }
    text = run_seqfeed("inspect", job).stdout
    assert all(part in text for part in ["9 of 13 records", "dropped  3: ", "line 13", "median 5"])


def test_inspect_measures_padding_and_mix(tmp_path):
    job = pairs_job(tmp_path, {"a": (300, {"weight": 1}), "b": (100, {"weight": 3})})
    batches, found = read_epoch(job), report(job)
    assert found["epoch"] == {"examples": 400, "steps": len(batches)}
    real, padded = sum(b.mask("src").sum() for b in batches), sum(b["src"].size for b in batches)
    assert found["measured"]["padding"]["src"] == pytest.approx(1 - real / padded)
    b = found["sources"]["b"]
    own = sum(each.lengths["src"][np.array(each.sources) == "b"].sum() for each in batches)
    assert (b["mix"]["asked"], b["mix"]["realised"], b["passes_per_epoch"]) == (0.75, 0.75, 3)
    assert b["mix"]["realised_tokens"]["src"] == pytest.approx(own / real)
    assert sum(each["count"] for each in b["lengths"]["src"]["histogram"]) == 100
    part = report(job, "--steps", 3, "--per-step", 2)["measured"]
    assert (part["steps"], part["batches"], part["whole_epoch"]) == (3, 6, False)


def test_inspect_tells_a_shuffle_from_none(tmp_path):
    job = pairs_job(tmp_path, {"a": 3000})

    def figures(order):
        shuffle = report(job, "--order", order)["sources"]["a"]["shuffle"]
        return shuffle["distance"], shuffle["correlation"]

    assert figures("shuffle") == pytest.approx((1, 0), abs=0.07)
    assert figures("stored") == pytest.approx((0, 1), abs=0.01)
    assert figures("reverse") == pytest.approx((0, -1), abs=0.01)


@pytest.mark.parametrize(
    "stage",
    [
        {"pack": {"field": "ids", "length": 8}},
        {"chunk": {"field": "ids", "length": 2}},
        {"chunk": {"field": "ids", "length": 2, "pick": "random"}},
        {"concat": {"probability": 1.0}},
    ],
)
def test_joined_and_split_examples_count_once(tmp_path, stage):
    sources = {
        name: {"files": write_jsonl(tmp_path / f"{name}.jsonl", [{"ids": [1] * length}] * 20)}
        for name, length in [("short", 1), ("long", 9)]
    }
    job = write_job(tmp_path, sources=sources, batch={"max_rows": 4}, **stage)
    assert [each["mix"]["realised"] for each in report(job)["sources"].values()] == [0.5, 0.5]
    assert ("+" in output("peek", job, "--batches", 99)) == ("chunk" not in stage)


def test_fixed_groups(tmp_path):
    write_jsonl(tmp_path / "a.jsonl", [{"k": str(n), "ids": [n] * n} for n in range(1, 6)])
    groups = {"concat": {"groups": saved(tmp_path, "groups.txt", "1;2\n3;5\n4\n").name}}
    job = files_job(tmp_path, "a.jsonl", {"ids": {}}, groups, key="k")
    lengths = report(job)["sources"]["data"]["lengths"]["ids"]
    assert (lengths["min"], lengths["max"]) == (3, 8)


def test_inspect_says_that_a_shuffle_by_spans_is_local(tmp_path):
    job = pairs_job(tmp_path, {"a": (50, {"shuffle_span": 2})})
    assert "a local shuffle, within 2 blocks" in output("inspect", job)


def test_audio_and_its_features(tmp_path):
    for name, seconds in [("a", 0.5), ("b", 0.25)]:
        soundfile.write(tmp_path / f"{name}.wav", np.full(int(8000 * seconds), 0.5), 8000)
    records, fields = [{"wav": "a.wav"}, {"wav": "b.wav"}], {"wav": {"type": "audio"}}
    job = records_job(tmp_path, records, fields)
    assert "2000/4000  from 0.5 to 0.5, mean 0.5 <pad>*2000" in output("peek", job)
    assert [line.split() for line in output("cat", job).splitlines()] == [
        ["0.5"] * 4000,
        ["0.5"] * 2000,
    ]
    fbank = [{"call": "fbank", "args": {"field": "wav", "bins": 20}}]
    job = records_job(tmp_path, records, fields, transform=fbank)
    assert "float32 [2, 48, 20]" in output("peek", job)
    found = report(job)
    assert found["sources"]["data"]["lengths"]["wav"]["max"] == 4000
    assert found["sources"]["data"]["lengths"]["wav"]["seconds"] == 0.75
    assert "samples, 8,000 to a second, and last 0:00:01 in all" in output("inspect", job)
    assert found["measured"]["padding"]["wav"] == pytest.approx(25 / 96)
