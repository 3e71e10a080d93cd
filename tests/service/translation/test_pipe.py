"""`seqfeed cat` for a trainer that reads a pipe: raw text, pieces, workers and a saved state."""

import json
import signal
import subprocess

import pytest
import sentencepiece

from seqfeed import Error
from support.containers import saved
from support.jobs import ids, read_epoch, reference, write_job
from support.models import model_of
from support.processes import SEQFEED, run_seqfeed, wait_until
from support.translation import (
    ALL_NOISE,
    SIDES,
    aligned_job,
    aligned_records,
    as_text,
    cat,
    model_file,
    pairs_of,
    triples,
)

RECORDS = aligned_records(80, words=["ab", "bad", "dead2", "é", "語", "\ufb01"])
pytestmark = pytest.mark.filterwarnings("ignore:.*unknown")
BATCH = {"max_tokens": 200, "window": 30}


def library():
    return sentencepiece.SentencePieceProcessor(model_proto=model_of("unigram"))


def piped_job(folder, online=False, side=None, **keys):
    side = {"tokenizer": model_file(folder), "online": online, "bos": True} | (side or {})
    keys = {"batch": BATCH, "transform": ALL_NOISE * online} | keys
    return aligned_job(folder, RECORDS, side, **keys)


@pytest.mark.parametrize("online", [False, True])
def test_raw_is_the_text_after_the_transforms_in_the_order_of_the_stream(tmp_path, online):
    texts = triples(aligned_job(tmp_path, RECORDS, name="text", transform=ALL_NOISE * online))
    job = piped_job(tmp_path, online)
    tokens, written = triples(job), cat(job, "--raw")
    for number, (src, trg, links) in zip(ids(read_epoch(job)), written, strict=True):
        assert (src, trg) == texts[number][:2]
        assert pairs_of(links) == [[s - 1, t - 1] for s, t in tokens[number][2][:-1]]


@pytest.mark.parametrize("online", [False, True])
@pytest.mark.parametrize("rule", [{}, {"strip_last": "</s>"}])
def test_joined_raw_text_has_the_alignment_that_its_own_pieces_have(tmp_path, online, rule):
    concat = {"context": 2, "fields": {"trg": rule}}
    written = cat(piped_job(tmp_path, online, concat=concat), "--raw")
    concat = {"context": 2, "fields": {name: {"separator": " "} for name in SIDES}}
    joined = triples(aligned_job(tmp_path, RECORDS, transform=ALL_NOISE * online, concat=concat))
    records = [{"src": src, "trg": trg, "links": as_text(pairs)} for src, trg, pairs in joined]
    again = aligned_job(tmp_path, records, {"tokenizer": model_file(tmp_path)})
    assert sorted(written) == sorted(cat(again, "--raw"))


def test_pieces_are_the_tokens_without_bos_and_eos(tmp_path):
    job = piped_job(tmp_path, True, {"sampling": 0.1, "prefix": "<2de>"})
    tokens, written = triples(job), cat(job, "--pieces")
    for number, (*sides, links) in zip(ids(read_epoch(job)), written, strict=True):
        assert sides == [" ".join(library().id_to_piece(own[1:-1])) for own in tokens[number][:2]]
        assert pairs_of(links) == [[s - 1, t - 1] for s, t in tokens[number][2][:-1]]


def test_each_source_is_written_with_its_own_column_prefix_and_tokenizer(tmp_path):
    files = saved(tmp_path, "a.tsv", "en\tde\nab\tbad\n").name
    own = {"column": "de", "tokenizer": model_file(tmp_path), "prefix": "<2de>"}
    sources = {"a": {"files": files}, "b": {"files": files, "fields": {"text": own}}}
    fields = {"text": {"column": "en", "tokenizer": "bytes", "pad": 0}}
    job = write_job(tmp_path, fields=fields, sources=sources, batch={"max_rows": 2}, order="stored")
    assert cat(job, "--raw", "--header") == [["text"], ["ab"], ["<2de> bad"]]
    pieces = " ".join(["<2de>", *library().encode("bad", out_type=str)])
    assert cat(job, "--pieces") == [["<0x61> <0x62>"], [pieces]]


def test_pairs_turn_round_with_the_columns(tmp_path):
    job = aligned_job(tmp_path, [{"src": "a", "trg": "b c", "links": "0-1"}])
    assert cat(job, "--field=trg", "--field=src", "--field=links") == [["b c", "a", "1-0"]]


def test_a_tab_becomes_a_space_where_an_alignment_counts_the_words(tmp_path):
    job = aligned_job(tmp_path, [{"src": "a\tb", "trg": "c\nd", "links": "1-1"}])
    assert cat(job, "--raw") == [["a b", "c d", "1-1"]]
    assert cat(job, "--raw", "--field", "src") == [["a\\tb"]]


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize("online", [False, True])
def test_raw_text_goes_on_from_a_trainers_state(tmp_path, online, streaming):
    job = piped_job(tmp_path, online, source={"streaming": streaming})
    with reference(job) as loader:
        taken = sum(next(iter(loader)).size for _ in range(3))
        state = saved(tmp_path, "state.json", json.dumps(loader.state_dict()))
    assert cat(job, "--raw", "--state", state) == cat(job, "--raw")[taken:]


def test_workers_write_the_same_and_keep_what_functions_print_out_of_it(tmp_path):
    saved(tmp_path, "own.py", "def talk(example, context):\n    print('hi')\n    return example\n")
    job = piped_job(tmp_path, True, transform=[*ALL_NOISE, {"call": "own:talk"}])
    done = run_seqfeed("cat", job, "--raw", "--epochs", 2, "--workers", 2)
    assert done.returncode == 0, done.stderr
    assert done.stdout == "".join("\t".join(c) + "\n" for c in cat(job, "--raw", "--epochs", 2))


def test_a_saved_state_counts_the_epochs_from_the_first_run(tmp_path):
    job, state = piped_job(tmp_path), tmp_path / "state.json"
    whole = cat(job, "--raw", "--epoch", 1, "--epochs", 3)
    assert cat(job, "--raw", "--epoch", 1, "--save-state", state) == whole[:80]
    assert cat(job, "--raw", "--epoch", 1, "--epochs", 3, "--save-state", state) == whole[80:]
    done = run_seqfeed("cat", job, "--epoch", 1, "--epochs", 3, "--save-state", state)
    assert (done.returncode, done.stdout) == (0, "")
    assert "nothing is left to write" in done.stderr


@pytest.mark.long
@pytest.mark.parametrize(
    "end", ["the reader leaves", signal.SIGTERM, signal.SIGINT, signal.SIGKILL]
)
def test_a_stopped_pipe_goes_on_after_the_last_whole_batch(tmp_path, end):
    job, state = piped_job(tmp_path), tmp_path / "state.json"
    flags = [job, "--raw", "--epochs", "60", "--save-state", state]
    whole = cat(*flags[:-2])
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
    with subprocess.Popen([*SEQFEED, "cat", *flags], **pipes) as process:
        read = [process.stdout.readline() for _ in range(200)]
        if end == signal.SIGKILL:  # Reading keeps it going until it has saved again.

            def has_saved():
                read.append(process.stdout.readline())
                return json.loads(state.read_text())["step"]

            wait_until(has_saved)
        if end == "the reader leaves":
            process.stdout.close()
        else:
            process.send_signal(end)
            read += process.stdout.readlines()
        assert "Traceback" not in process.stderr.read()
    rest = cat(*flags)
    assert rest == whole[len(whole) - len(rest) :]
    passed, unread = len(whole) - len(rest), whole[len(read) : len(whole) - len(rest)]
    if end == "the reader leaves":  # The pipe, and this side's own buffer, held what is lost.
        assert passed >= 190
        assert len("".join(map("".join, unread)).encode()) < 80 << 10
    else:
        assert (0 if end == signal.SIGKILL else len(read) - 30) < passed <= len(read)


def test_a_changed_job_needs_allow_changes(tmp_path):
    state = tmp_path / "state.json"
    with reference(job := piped_job(tmp_path)) as loader:
        taken = next(iter(loader)).size
        state.write_text(json.dumps(loader.state_dict()))
    wanted = cat(job, "--raw")[taken:]
    job = piped_job(tmp_path, batch=BATCH | {"max_tokens": 300})
    with pytest.raises(Error, match=r"state\.json: .*remove the file .* add --allow-changes"):
        cat(job, "--raw", "--save-state", state)
    assert sorted(cat(job, "--raw", "--save-state", state, "--allow-changes")) == sorted(wanted)


@pytest.mark.parametrize(
    ("keys", "flags", "message"),
    [
        ({}, ["--raw", "--pieces"], "keep one"),
        ({}, ["--allow-changes"], "which is not given"),
        ({}, ["--save-state", "/nowhere/state.json"], "cannot save the state"),
        ({}, ["--raw", "--field", "scr"], "did you mean 'src'"),
        ({"side": {"max_length": 9, "too_long": "crop"}}, ["--raw"], "cuts its tokens"),
        ({"side": {"prefix": "<2de>"}}, ["--raw"], "its alignment counts"),
        ({"side": {"sampling": 0.1}, "online": True}, ["--raw"], "its alignment counts"),
        ({"transform": [{"call": "own:tokens"}]}, ["--raw"], "set online = true"),
        ({"transform": [{"call": "own:tokens"}], "online": True}, ["--raw"], "made tokens of it"),
    ],
)
def test_what_cannot_be_written_truly_is_refused(tmp_path, keys, flags, message):
    saved(tmp_path, "own.py", "def tokens(example, context):\n    return example | {'src': [5]}\n")
    with pytest.raises(Error, match=message):
        cat(piped_job(tmp_path, **keys), *flags)
