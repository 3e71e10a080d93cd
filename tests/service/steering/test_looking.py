"""`skip`, `progress`, `--state`, `--step`, and what `status` says of each source."""

import gzip
import json
import re

import pytest
from typer.testing import CliRunner

import seqfeed
from seqfeed.state import from_state, to_state
from seqfeed_service.cli.main import app
from seqfeed_service.launch.ask import ask_status
from seqfeed_service.prepare.gather import Index
from support.jobs import reference, write_job
from support.processes import run_seqfeed, serving, wait_until
from support.steering import documents_job, full_snapshots, take_steps, tokens_of
from support.streaming import small_blocks


def output(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def rows_of(batches):
    rows = (row[:n] for b in batches for row, n in zip(b["ids"], b.lengths["ids"], strict=True))
    return [" ".join(map(str, row)) for row in rows]


@pytest.mark.parametrize("keys", [{}, {"pack": {"field": "ids", "length": 8, "full_steps": True}}])
def test_a_long_skip_touches_no_tokens(tmp_path, monkeypatch, keys):
    sources = {name: {"weight": 1, "sizes": (9000,)} for name in "ab"}
    job = documents_job(tmp_path, sources, {"max_rows": 2}, **keys)
    with reference(job) as loader, reference(job) as other:
        with monkeypatch.context() as patched:
            patched.delattr(Index, "gather")
            loader.skip(100_000)
            other.skip(99_990)
        take_steps(other, 10)
        assert loader.state_dict() == other.state_dict()
        (batch,) = take_steps(loader, 1)
    assert (batch.step, batch.epoch > 5) == (100_000, True)


def test_a_skip_within_a_step_finishes_that_step(tmp_path):
    job = documents_job(tmp_path)
    with reference(job, per_step=3) as loader, reference(job, per_step=3) as other:
        next(iter(loader))
        loader.skip(0), loader.skip(2)
        take_steps(other, 2)
        assert full_snapshots(loader) == full_snapshots(other)


@pytest.mark.parametrize("steps", [-1, True, 1 << 60])
def test_a_bad_skip_is_refused(tmp_path, steps):
    with reference(documents_job(tmp_path)) as loader, pytest.raises(seqfeed.Error, match="from 0"):
        loader.skip(steps)


def test_progress_starts_with_every_source_and_field_and_outlives_close(tmp_path):
    with reference(documents_job(tmp_path)) as loader:
        nothing = {"examples": 0, "tokens": {"ids": 0}, "passes": 0.0}
        assert loader.progress() == {"a": nothing, "b": nothing}
        list(loader)
    assert [own["passes"] for own in loader.progress().values()] == [1, 1]


def test_the_passes_of_a_streaming_source_are_estimated_until_one_has_ended(tmp_path):
    source = {"streaming": True, "sizes": (100,) * 20, "interleave": 2}
    with small_blocks(), reference(documents_job(tmp_path, {"a": source})) as loader:
        take_steps(loader, 150)
        own = loader.progress()["a"]
        assert own["passes"] == pytest.approx(own["examples"] / 2000, rel=0.25)
        list(loader)
        assert loader.progress()["a"]["passes"] == 1


def test_progress_says_so_if_its_state_had_no_counts(tmp_path):
    with reference(documents_job(tmp_path)) as loader:
        take_steps(loader, 4)
        loader.load_state_dict(to_state(*from_state(loader.state_dict())))
        later = take_steps(loader, 2)
        with pytest.warns(UserWarning, match="progress counts from step 4"):
            progress = loader.progress()
    assert sum(own["tokens"]["ids"] for own in progress.values()) == tokens_of(later).total()


def test_a_state_keeps_the_keys_that_checkpoint_libraries_expect(tmp_path):
    with reference(documents_job(tmp_path)) as loader:
        take_steps(loader, 4)
        state = loader.state_dict()
        assert list(state) == ["version", "epoch", "step", "position"]
        with pytest.raises(seqfeed.StateError, match="damaged"):
            loader.load_state_dict(state | {"position": state["position"][:-12]})


def test_cat_and_peek_start_at_a_step_of_a_steered_run(tmp_path):
    job, saved = documents_job(tmp_path), tmp_path / "state.json"
    with reference(job, per_step=2) as loader:
        plain = take_steps(loader, 30)
        loader.set_weights({"a": 0})
        saved.write_text(json.dumps(loader.state_dict()))
        steered = take_steps(loader, 25)
    for step in (7, next(batch.step for batch in plain if batch.epoch == 1)):
        lines = output("cat", job, "--step", step, "--per-step", 2).splitlines()
        assert lines[:9] == rows_of(plain[2 * step :])[:9]
    assert output("cat", job, "--state", saved).splitlines()[:9] == rows_of(steered)[:9]
    shown = output(
        "peek", job, "--state", saved, "--step", 52, "--ids", "--rows", 1, "--batches", 1
    )
    assert f"epoch {steered[44].epoch}, step 52:" in shown
    assert rows_of(steered[44:])[0] in shown

    saved.write_text(json.dumps({"stateful_callbacks": {"seqfeed": json.loads(saved.read_text())}}))
    assert ", step 30:" in output("peek", job, "--state", saved)


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize("keys", [{}, {"pack": {"field": "ids", "length": 16}}])
def test_peek_leads_from_a_row_to_its_records(tmp_path, streaming, keys):
    sources = {"a": {"streaming": streaming}}
    job = documents_job(tmp_path, sources, fields={"ids": {"min_length": 3}}, **keys)
    with small_blocks():
        shown = output("peek", job, "--step", 3, "--batches", 5, "--ids", "--full")
    rows = re.findall(r"^  row .*\n((?:    from .*\n)+)    ids .*/\d+  ([\d ]+)", shown, re.M)
    assert len(rows) >= 10
    for origins, tokens in rows:
        found = set()
        for path, line in re.findall(r"from (.*), line (\d+)", origins):
            with gzip.open(path) as file:
                found.update(json.loads(file.readlines()[int(line) - 1])["ids"])
        assert set(map(int, tokens.split())) <= found


def test_cat_without_an_end_stops_with_the_last_phase(tmp_path):
    job = documents_job(tmp_path, phase=[{"name": "only", "until": {"steps": 70}}])
    with reference(job) as loader:
        assert output("cat", job, "--epochs", 0).splitlines() == rows_of(take_steps(loader, 99))
    assert "step 69, phase only:" in output("peek", job, "--step", 69)
    with pytest.raises(seqfeed.Error, match=r"last phase has already ended.* after 70 steps"):
        output("peek", job, "--step", 70)


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        (None, [], "cannot read the state"),
        ("\x80\x02}q", [], "is not JSON"),
        ("[1]", [], "no seqfeed state"),
        ("saved", ["--step", "2"], "lies before"),
        ("saved", ["--epoch", "1"], "does not go with"),
    ],
)
def test_a_bad_start_is_named(tmp_path, content, flags, message):
    job, saved = documents_job(tmp_path), tmp_path / "state.json"
    with reference(job) as loader:
        take_steps(loader, 3)
        if content:
            saved.write_text(json.dumps(loader.state_dict()) if content == "saved" else content)
    with pytest.raises(seqfeed.Error, match=message):
        output("peek", job, "--state", saved, *flags)


def test_status_gives_tokens_and_passes_by_source(tmp_path):
    (tmp_path / "a.txt").write_text("abc\n" * 40)
    (tmp_path / "b.txt").write_text("a\n" * 10)
    job = write_job(
        tmp_path,
        fields={"text": {"tokenizer": "bytes"}},
        sources={name: {"files": f"{name}.txt"} for name in "ab"},
        batch={"max_rows": 5},
    )
    with serving(job, workers=1) as daemon:

        def reported():
            return ask_status(daemon.address, 10, None)["streams"][0]["run"]

        with seqfeed.connect(daemon.address, rank=0, world_size=2) as loader:
            next(iter(loader))
            wait_until(lambda: reported() == loader.progress())
            loader.set_weights({"b": 0})  # What was prefetched for it is thrown away.
            list(loader)
            progress = loader.progress()
        wait_until(lambda: reported() == progress)
        text = run_seqfeed("status", daemon.address).stdout
    passes, tokens = progress["a"]["passes"], progress["a"]["tokens"]["text"]
    assert f"the run has taken of a: {passes:.2f} passes, {tokens} tokens of text" in text
