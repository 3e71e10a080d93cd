"""Each mistake in a job gives one message that says what, where, and what to do."""

import os
import socket
from pathlib import Path

import pytest

import seqfeed
from support.jobs import ids, pairs_job, read_epoch, reference
from support.processes import run_seqfeed, serving

SOURCE = '[sources.a]\nfiles = "a.tsv"\n'
OTHER = '[sources.b]\nfiles = "b.tsv"\n'
BATCH = "[batch]\nmax_rows = 2\n"
FIELD = '[fields.src]\ntokenizer = "bytes"\n'
JOB = FIELD + SOURCE + BATCH

MISTAKES = [
    (JOB + "max_token = 5", "unknown key batch.max_token; did you mean 'max_tokens'"),
    ("Seed = 1\n" + JOB, "unknown key Seed; did you mean 'seed'"),
    (JOB + "seed = 1", "unknown key batch.seed; it belongs at the top"),
    ("window = 5\n" + JOB, r"unknown key window; it belongs in \[batch\]"),
    (FIELD + SOURCE + "wieght = 1\n" + BATCH, "sources.a.wieght; did you mean 'weight'"),
    (FIELD + SOURCE + "[bacth]\nmax_rows = 2", "unknown key bacth; did you mean 'batch'"),
    (JOB + "[[sources.a.join]]\nfile = 'x'", r"sources.a.join\[0\].file; did you mean 'files'"),
    (JOB + "[transform]\ncall = 'a:b'", r"write \[\[transform\]\]"),
    (JOB + "max_tokens = '4096'", "batch.max_tokens is '4096', but should be a whole number"),
    (FIELD + "[sources.a]\nweight = 1\n" + BATCH, "a.files is missing.*inherits none"),
    (JOB + "window = 0", "batch.window is 0, but should be greater than 0"),
    ("order = 'random'\n" + JOB, "order is 'random', but should be 'shuffle', 'stored'"),
    (FIELD + SOURCE + "weight = -1\n" + BATCH, "sources.a.weight is -1, but should be greater"),
    (FIELD + SOURCE + "weight = nan\n" + BATCH, "sources.a.weight is nan"),
    (FIELD + SOURCE, r"batch is missing: add a \[batch\] table"),
    (SOURCE + "[batch]", r"\[batch\] needs a limit"),
    ("seed = \n" + JOB, "is not valid TOML.*line 1"),
    ("extends = 'train.toml'\n" + JOB, "extends itself"),
    ("extends = 'base.toml'\n" + JOB, "cannot read the job file .*base.toml"),
    (JOB.replace("a.tsv", "gone.tsv"), "sources.a: there is no file .*gone.tsv"),
    (JOB.replace("a.tsv", "x*.tsv"), r"x\*.tsv matches no file"),
    (JOB.replace("a.tsv", "pipe.tsv"), "pipe.tsv is a pipe"),
    (JOB.replace('"a.tsv"', '["a.tsv", "?.tsv"]'), "a.tsv is named twice"),
    (JOB.replace("a.tsv", "one.en"), "does not tell its format; set format"),
    (JOB.replace("bytes", "spm.model"), "fields.src.tokenizer: there is no file .*spm.model"),
    (JOB.replace("fields.src", "fields.source"), "no column 'source', only 'src', 'trg'"),
    (SOURCE + "[batch]\nmax_tokens = 9", "none of the fields 'src', 'trg' has any; give one a tok"),
    ("sort_by = 'scr'\n" + JOB, "sort_by names 'scr', which is no field; did you mean 'src'"),
    ("sort_by = 'trg'\n[fields.trg]\n" + JOB, "sort_by names 'trg', which has no length"),
    (FIELD + SOURCE + "weight = 1\n" + OTHER + BATCH, "every source needs one; set it on 'b'"),
    (FIELD + SOURCE + "weight = 0\n" + BATCH, "at least one must be above 0"),
    (FIELD + SOURCE + "repeat = 2\n" + BATCH + "[mix]\ntemperature = 2", "both set the shares"),
    (JOB + "[mix]\nby = 'src'", "there are no weights"),
    (JOB + "[[mix.schedule]]\nafter = 5\nweights = {c = 1}", "'c' names no source"),
    (JOB + "[[mix.schedule]]\nafter = 5", "needs either weights or temperature"),
    ("epoch_size = 5\npartition_epoch = 2\n" + JOB, "partition_epoch cuts the default epoch"),
    ("partition_epoch = 9\n" + JOB, "partition_epoch is 9, but there are 2 examples"),
    ("evaluate = true\nepoch_size = 5\n" + JOB, "epoch_size cannot be honoured"),
    ("max_errors = 5\n" + JOB, 'max_errors needs on_error = "skip"'),
    (JOB + "drop_last = true\nmax_tokens = 9", "drop_last needs max_rows as the only limit"),
    (JOB + "drop_last = true\n[concat]", "drop_last counts examples"),
    (JOB + "shuffle = true\n[mix]\nmode = 'polling'", "would undo the turns"),
    (JOB + "fit = [[20, 1], [10, 2]]", "rising order"),
    (FIELD + "too_long = 'crop'\n" + SOURCE + BATCH, "too_long needs max_length"),
    (FIELD + "sampling = 0.1\n" + SOURCE + BATCH, "needs online = true"),
    (FIELD + "stride = 2\n" + SOURCE + BATCH, "stride needs follows"),
    ("[fields.src]\nmax_length = 3\n" + SOURCE + BATCH, "max_length needs a sequence"),
    (FIELD + SOURCE + "fields.src.pad = 1\n" + OTHER + BATCH, "pad needs batches of one source"),
    (FIELD + SOURCE + "unique_keys = true\n" + BATCH, "unique_keys needs key"),
    (FIELD + SOURCE + "split = [0.9, 0.1]\n" + BATCH, "from must be below to"),
    (FIELD + SOURCE + "max_length_ratio = 2\n" + BATCH, "needs two sequence fields"),
    (JOB + "[[transform]]\ncall = 'caseing'", "did you mean 'casing'"),
    (JOB + "[[transform]]\ncall = 'casing'\nargs.fields = ['src']", "have online = true"),
    (JOB + "[concat]\nchoose = 'a:b'\nsame = 'src'", "concat.same is for a random choice"),
    (JOB + "[pack]\nfield = 'src'\nlength = 4\noverlap = 4", "overlap must be below"),
    (JOB + "[chunk]\nfield = 'src'\nlength = 4\nsources = 'c'", "chunk.sources: 'c' names no"),
    ('"\\u001b[2J" = 1\n' + JOB, r"unknown key \\x1b\[2J"),
]


@pytest.fixture
def job(tmp_path):
    for name in ("a.tsv", "b.tsv"):
        (tmp_path / name).write_text("src\ttrg\na\tb\nc\td\n")
    (tmp_path / "one.en").write_text("a\n")
    (tmp_path / "two.de").write_text("a\nb\n")
    os.mkfifo(tmp_path / "pipe.tsv")
    return tmp_path / "train.toml"


@pytest.mark.parametrize(("text", "message"), MISTAKES, ids=[each[1][:40] for each in MISTAKES])
def test_a_mistake_is_refused_by_name(job, text, message):
    job.write_text(text)
    with pytest.raises(seqfeed.JobError, match=message):
        reference(job)


def test_a_job_file_as_windows_saves_it(job):
    job.write_bytes(b"\xef\xbb\xbf" + JOB.replace("\n", "\r\n").encode())
    assert sorted(ids(read_epoch(job))) == [0, 1]
    job.write_text(JOB, "utf-16")
    with pytest.raises(seqfeed.JobError, match="saved as UTF-8"):
        reference(job)


def test_a_folder_with_brackets_in_its_name(tmp_path):
    (folder := tmp_path / "run [1]").mkdir()
    job = pairs_job(folder)
    job.write_text(job.read_text().replace("a.jsonl", "*.jsonl"))
    assert len(ids(read_epoch(job))) == 200


UNEQUAL = JOB.replace('"a.tsv"', '{ src = "one.en", trg = "two.de" }')


def only_message(result):
    """What a command that failed said, besides its log."""
    assert result.returncode == 1, result.stderr
    (line,) = [line for line in result.stderr.splitlines() if not line[:2].isdigit()]
    assert not list(Path(os.environ["SEQFEED_CACHE"]).glob("*/scratch/*"))
    return line


@pytest.mark.long
@pytest.mark.parametrize(
    ("command", "text", "message"),
    [
        ("prepare", MISTAKES[0][0], "did you mean 'max_tokens'?"),
        ("prepare", UNEQUAL, "one.en has 1 lines but"),
        ("serve", JOB.replace("fields.src", "fields.en"), "no column 'en', only 'src', 'trg'"),
    ],
)
def test_a_command_gives_one_message_and_leaves_nothing(job, command, text, message):
    job.write_text(text)
    flags = ["--bind", "127.0.0.1:0"] * (command == "serve")
    assert message in only_message(run_seqfeed(command, job, *flags))


def test_local_raises_at_once_and_leaves_nothing(job):
    job.write_text(UNEQUAL)
    with pytest.raises(seqfeed.DataError, match=r"one\.en has 1 lines but .*two\.de has 2 lines"):
        seqfeed.local(job)


@pytest.mark.long
def test_a_port_in_use_and_an_address_with_no_service(job):
    job.write_text(JOB)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"tcp://127.0.0.1:{taken.getsockname()[1]}"
        assert "already in use" in only_message(run_seqfeed("serve", job, "--bind", address))
        assert "no seqfeed service answered" in only_message(run_seqfeed("status", address))
        with pytest.raises(seqfeed.Unavailable, match=f"no seqfeed service answered at {address}"):
            seqfeed.connect(address, timeout=0.3)
    with pytest.raises(seqfeed.Error, match="is not an address"):
        seqfeed.connect("train.toml")


def test_a_reader_hears_of_its_own_mistakes(tmp_path):
    with serving(pairs_job(tmp_path), pairs_job(tmp_path, name="valid"), workers=0) as service:
        for options, message in [
            ({}, "has the streams 'train', 'valid'; name one"),
            ({"stream": "trian"}, "did you mean 'train'"),
            ({"stream": "train", "rank": 0, "world_size": 3, "per_step": 4}, "must divide"),
        ]:
            with pytest.raises(seqfeed.JobError, match=message):
                seqfeed.connect(service.address, **options)
