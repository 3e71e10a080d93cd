"""`seqfeed status`, the metrics and the logs."""

import json
import re
import urllib.request

import pytest
from prometheus_client.parser import text_string_to_metric_families

import seqfeed
from seqfeed.errors import Error
from seqfeed_service.coordinator.metrics import serve_metrics, split_address
from seqfeed_service.launch.ask import ask_status
from support.jobs import ROOT, pairs_job, read_epoch, write_job, write_pairs
from support.processes import SEQFEED, run_seqfeed, running, serving, wait_until


@pytest.mark.long
def test_status_shows_workers_readers_and_the_mix(tmp_path):
    job = pairs_job(tmp_path, {"a": (100, {"weight": 3}), "b": (100, {"weight": 1})})
    with serving(job, workers=1) as service:
        address = service.address
        report = json.loads(run_seqfeed("status", address, "--wait", "--json").stdout)
        assert report["ready"]
        assert report["verdict"] == "No trainer is reading."
        (worker,) = report["workers"]
        assert worker["pid"] in [child.pid for child in service.children()]
        assert worker["memory_bytes"] > 10e6

        with seqfeed.connect(address) as loader:
            next(iter(loader))
            # A reader is sent its trainer's epoch and the next two.
            wait_until(lambda: ask_status(address, 30)["streams"][0]["mix"] == {"a": 450, "b": 150})
            text = run_seqfeed("status", address, "--timeout", 30).stdout
        assert "mix of 600 examples sent: a 75.0%, b 25.0%" in text
        assert worker["name"] in text
        assert "0 of 1" in text
        service.wait_for_log("rank 0 of 1 of stream 'train' joined")
        service.wait_for_log("rank 0 of 1 of stream 'train' left")

        with running([*SEQFEED, "status", address, "--watch", "--json"]) as watch:
            wait_until(lambda: watch.log().count("\n") >= 2)
            assert json.loads(watch.log().splitlines()[0])["ready"]


def test_metrics_follow_the_report(tmp_path):
    source = 'a"} 1\nforged'
    job = write_job(
        tmp_path,
        sources={source: {"files": write_pairs(tmp_path, "a", 50)}},
        batch={"max_rows": 10},
    )
    with serving(job, workers=1) as service, seqfeed.connect(service.address) as loader:
        address = service.address
        list(loader)
        wait_until(
            lambda: ask_status(address, 30)["streams"][0]["run"].get(source, {}).get("passes") == 1
        )
        wait_until(lambda: ask_status(address, 30)["streams"][0]["batches"] == 15)
        report = ask_status(address, 30)
    with serve_metrics("127.0.0.1:0", lambda: report) as url:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(url) as response:
            families = text_string_to_metric_families(response.read().decode())
        samples = {sample.name: sample for family in families for sample in family.samples}
    assert samples["seqfeed_ready"].value == samples["seqfeed_workers"].value == 1
    assert samples["seqfeed_sent_batches_total"].value == 15
    assert samples["seqfeed_sent_examples_total"].value == 150
    assert samples["seqfeed_sent_examples_total"].labels == {"stream": "train", "source": source}
    assert samples["seqfeed_run_passes"].value == 1
    tokens = samples["seqfeed_run_tokens"]
    assert tokens.labels == {"stream": "train", "source": source, "field": "trg"}
    assert tokens.value == sum(batch.step_tokens["trg"] for batch in read_epoch(job))


@pytest.mark.parametrize("address", ["9555", "localhost", ":9555", "host:port", "[::1", ""])
def test_a_metrics_address_needs_host_and_port(address):
    with pytest.raises(Error, match="write HOST:PORT"):
        split_address(address)


@pytest.mark.long
def test_wait_gives_up_on_a_service_that_makes_no_progress(tmp_path):
    with serving(pairs_job(tmp_path), workers=0) as service:
        ask_status(service.address, 30)
        done = run_seqfeed("status", service.address, "--wait", "--timeout", 2)
    assert done.returncode == 1
    assert "no workers" in done.stderr
    assert "not ready, and made no progress in 2 s" in done.stderr


@pytest.mark.long
def test_status_takes_the_key(tmp_path):
    key = tmp_path / "key"
    run_seqfeed("keygen", key, check=True)
    with serving(pairs_job(tmp_path), workers=0, flags=["--key-file", key]) as service:
        command = ("status", service.address, "--timeout", 30)
        assert "stream train: preparing" in run_seqfeed(*command, "--key-file", key).stdout
        refused = run_seqfeed(*command)
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "key" in refused.stderr


def test_the_manual_names_tests_that_exist():
    named = re.findall(r"`(test_\w+)`", (ROOT / "docs/operations.md").read_text())
    code = "".join(path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))
    assert named
    assert [name for name in named if f"def {name}(" not in code] == []
