"""Three nodes in network namespaces, each with a cache of its own, and one that they share."""

import gzip
import json
import sys
from contextlib import ExitStack
from itertools import islice

import psutil
import pytest

from support.far_trainer import digests
from support.jobs import ROOT, reference, write_job
from support.namespaces import Switch, needs_namespaces, new_host
from support.processes import SEQFEED, running, wait_until
from support.streaming import noted, noting

pytestmark = [pytest.mark.slow, needs_namespaces]
SHARDS, RECORDS = 24, 1100
ADDRESS = "tcp://10.77.0.1:5555"
TRAINER = f"""
import sys, itertools, seqfeed
sys.path.append({str(ROOT / "tests")!r})
from support.far_trainer import digests
with seqfeed.connect({ADDRESS!r}) as loader:
    print(*itertools.islice(digests(loader), int(sys.argv[1])))
"""


def write_corpus(folder):
    """Each shard is over 16 MiB, and so a unit of its own. Nearly all of that is never parsed."""
    for shard in range(SHARDS):
        records = (
            {"n": n, "src": [n % 97 + 1] * 5} for n in range(shard * RECORDS, (shard + 1) * RECORDS)
        )
        lines = "".join(json.dumps(each) + " " * 16_000 + "\n" for each in records)
        (folder / f"{shard:02}.jsonl.gz").write_bytes(gzip.compress(lines.encode(), 0))


@pytest.mark.parametrize("is_killed", [False, True])
@pytest.mark.parametrize("streaming", [False, True])
def test_each_record_is_prepared_about_once(tmp_path, streaming, is_killed, record_property):
    write_corpus(tmp_path)
    source = {"files": "*.jsonl.gz", "streaming": streaming}
    keys = {"prepare": [noting(tmp_path)], "batch": {"max_rows": 100, "window": 2200}}
    job, total = write_job(tmp_path, sources={"a": source}, **keys), SHARDS * RECORDS
    with ExitStack() as stack:
        switch, hub, *nodes = (stack.enter_context(new_host()) for _ in range(5))
        switch = Switch(switch)
        for number, host in enumerate([hub, *nodes], 1):
            switch.plug(host, f"10.77.0.{number}")
        flags = ["--bind", ADDRESS, "--workers", 0, "--insecure"]
        stack.enter_context(running(hub.command(*SEQFEED, "serve", job, *flags)))
        workers = []
        for number, node in enumerate(nodes):
            flags = ["--cache", tmp_path / f"own{number}", "--shared-cache", tmp_path / "shared"]
            command = node.command(*SEQFEED, "worker", ADDRESS, "--workers", 1, *flags)
            workers.append(stack.enter_context(running(command)))
        command = hub.command(sys.executable, "-c", TRAINER, total // 100)
        trainer = stack.enter_context(running(command))
        if is_killed:
            wait_until(lambda: len(noted(tmp_path)) > total // 3)
            for process in [psutil.Process(workers[0].process.pid), *workers[0].children()]:
                process.kill()
        assert trainer.process.wait(150) == 0, trainer.log()
        found = trainer.log().split()
    record_property("times_prepared", times := len(noted(tmp_path)) / total)
    assert 1 <= times <= 1.15
    assert all(any((tmp_path / f"own{number}").glob("*/*/*.*")) for number in range(1, 3))
    with reference(job) as alone:
        assert found == list(islice(digests(alone), total // 100))
