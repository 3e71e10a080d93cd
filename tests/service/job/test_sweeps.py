"""Jobs from code, and overrides, give the stream of the equal file on every route."""

import tomllib
from pathlib import Path

import psutil
import pytest
from typer.testing import CliRunner

import seqfeed
from seqfeed_service.cli.main import app
from support.jobs import pairs_job, reference, snapshots
from support.processes import SEQFEED, is_gone, run_seqfeed, running, serving, wait_until

DOUBLING = "def double(example, context):\n    return example | {'src': example['src'] * 2}\n"


def stream(job, epochs=1, **options):
    with reference(job, **options) as loader:
        return snapshots(loader, epochs)


def test_a_dict_and_its_file_have_one_stream_and_take_each_others_states(tmp_path, monkeypatch):
    (tmp_path / "doubling.py").write_text(DOUBLING)
    file = pairs_job(tmp_path, transform=[{"call": "doubling:double"}])
    monkeypatch.chdir(tmp_path)
    keys, expected = tomllib.loads(file.read_text()), stream(file)
    assert stream(keys) == stream({"extends": Path(file.name)}) == expected
    for first, second in [(file, keys), (keys, file)]:
        with reference(first) as saving, reference(second) as resumed:
            next(iter(saving))
            resumed.load_state_dict(saving.state_dict())
            assert snapshots(resumed) == expected[1:]


def local_services():
    children = (each for each in psutil.Process().children() if not is_gone(each))
    return [each for each in children if "local_main" in " ".join(each.cmdline())]


def test_only_runs_with_equal_overrides_share_a_local_service(tmp_path):
    expected = {seed: stream(pairs_job(tmp_path, seed=seed)) for seed in (1, 2)}
    assert expected[1] != expected[2]
    job = pairs_job(tmp_path)
    with (
        seqfeed.local(job, overrides={"seed": 1}, workers=1) as one,
        seqfeed.local(job, overrides=["seed=1"], workers=1) as twin,
        seqfeed.local(job, overrides={"seed": 2}, workers=1) as other,
    ):
        assert len(local_services()) == 2
        assert snapshots(one) == snapshots(twin) == expected[1]
        assert snapshots(other) == expected[2]


@pytest.mark.slow
def test_a_revived_service_has_the_job_that_it_was_started_with(tmp_path, monkeypatch):
    expected = stream(pairs_job(tmp_path, seed=1), epochs=2)
    monkeypatch.chdir(tmp_path)
    keys, overrides = tomllib.loads(pairs_job(tmp_path).read_text()), {"seed": 1}
    with seqfeed.local(keys, overrides=overrides, workers=1, prefetch_bytes=0) as loader:
        head = snapshots(loader)
        keys["seed"] = overrides["seed"] = 2
        monkeypatch.chdir(tmp_path.parent)
        (service,) = local_services()
        service.kill()
        wait_until(lambda: is_gone(service))
        assert head + snapshots(loader, epochs=2) == expected


@pytest.mark.long
def test_remote_workers_get_the_overridden_job(tmp_path):
    (here := tmp_path / "here").mkdir()
    (tmp_path / "beside.py").write_text(DOUBLING)
    (here / "from_here.py").write_text(DOUBLING)
    expected = stream(pairs_job(tmp_path, seed=5, transform=[{"call": "beside:double"}]))
    flags = ["--set", "seed=5", "--set", "transform[0]={call=from_here:double}"]
    with (
        serving(pairs_job(tmp_path), workers=0, flags=flags, cwd=here) as service,
        running([*SEQFEED, "worker", service.address, "--workers", 1]),
        seqfeed.connect(service.address, "train") as loader,
    ):
        assert snapshots(loader) == expected


@pytest.mark.parametrize("command", ["cat", "inspect", "peek", "prepare", "serve"])
def test_each_command_that_takes_a_job_takes_set(tmp_path, command):
    ran = CliRunner().invoke(app, [command, str(pairs_job(tmp_path)), "--set", "sources.b.key=id"])
    assert "override sources.b.key: " in str(ran.exception)


@pytest.mark.long
def test_cat_writes_what_the_edited_file_gives(tmp_path):
    edited = run_seqfeed("cat", pairs_job(tmp_path, order="reverse"))
    overridden = run_seqfeed("cat", pairs_job(tmp_path), "--set", "order=reverse")
    assert overridden.stdout == edited.stdout
    assert overridden.stdout.startswith("200")  # Every token of example n is n + 1.


@pytest.mark.slow
def test_lightning_takes_dicts_and_overrides_by_job(tmp_path, monkeypatch):
    pytest.importorskip("lightning")
    from seqfeed.lightning import DataModule

    expected = stream(pairs_job(tmp_path, seed=1))
    monkeypatch.chdir(tmp_path)
    keys = tomllib.loads(pairs_job(tmp_path).read_text())
    with DataModule(keys, overrides={"train": {"seed": 1}}).loader() as loader:
        assert snapshots(loader) == expected
    with pytest.raises(seqfeed.JobError, match="write them by job"):
        DataModule(keys, overrides={"seed": 1})
