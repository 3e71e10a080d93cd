"""`seqfeed worker --ray` and `seqfeed prepare --ray` on a real cluster of two nodes.

Ray asks for a route to a public address when it starts, so all of it runs in a network namespace
that has loopback alone.
"""

import os
import sys
import tempfile
from contextlib import suppress
from itertools import islice
from pathlib import Path

import psutil
import pytest

from support.far_trainer import digests, far_trainer
from support.jobs import ROOT, pairs_job, read_epoch, reference
from support.namespaces import needs_namespaces, new_host
from support.network import new_key, workers_seen
from support.processes import SEQFEED, is_gone, running, wait_until
from support.streaming import noted, noting, numbers, streaming_job

pytestmark = [pytest.mark.slow, needs_namespaces]
ADDRESS = "tcp://127.0.0.1:5555"
RAY_ADDRESS = "127.0.0.1:6379"
RAY = [sys.executable, "-m", "ray.scripts.scripts"]
RAY_START = [
    *(*RAY, "start", "--block", "--disable-usage-stats"),
    *("--node-ip-address=127.0.0.1", "--num-cpus=1", "--num-gpus=0"),
    "--object-store-memory=80000000",
]


def workers_under(node):
    found = []
    for process in node.children():
        with suppress(psutil.NoSuchProcess):
            found += [process] * ("seqfeed_service.worker" in process.cmdline())
    return found


@pytest.mark.timeout(400)
def test_ray_starts_and_restarts_workers_and_prepares(tmp_path):
    job, key = pairs_job(tmp_path), new_key(tmp_path / "key")
    with new_host() as host, tempfile.TemporaryDirectory(prefix="ray-", dir="/tmp") as scratch:
        env = os.environ | {"RAY_USAGE_STATS_ENABLED": "0", "RAY_TMPDIR": scratch, "HOME": scratch}
        env.pop("RAY_ADDRESS", None)

        def start(*command):
            return running(host.command(*command), env=env)

        host.run(*RAY, "get-auth-token", "--generate", env=env, check=True)  # Under HOME.
        on_ray = [*SEQFEED, "worker", ADDRESS, "--ray", "--cache", tmp_path / "cache"]
        no_cluster = host.run(*on_ray, env=env)
        assert no_cluster.returncode == 1
        assert "cannot join a Ray cluster" in no_cluster.stderr

        with (
            start(*RAY_START, "--head", "--port=6379", "--include-dashboard=false") as head,
            start(*SEQFEED, "serve", job, "--workers", 0, "--key-file", key) as service,
            reference(job) as loader,
        ):
            wait_until(lambda: "Ray runtime started" in head.log() or head.process.poll(), 120)
            assert head.process.poll() is None, head.log()
            with start(*RAY_START, f"--address={RAY_ADDRESS}") as other:
                other.wait_for_log("Ray runtime started")
                env["RAY_ADDRESS"] = RAY_ADDRESS
                with (
                    start(*on_ray, "--workers", 2, "--key-file", key) as driver,
                    far_trainer(host, ADDRESS, key) as trainer,
                ):
                    expected = digests(loader)
                    wait_until(lambda: workers_seen(service) == 2, 120)
                    (first,), (second,) = workers_under(head), workers_under(other)
                    assert trainer.read(20) == list(islice(expected, 20))

                    for worker in (first, second):
                        worker.parent().kill()  # The actor.
                    wait_until(lambda: is_gone(first) and is_gone(second))
                    assert trainer.read(200) == list(islice(expected, 200))
                    wait_until(lambda: workers_seen(service) == 4, 120)

                    driver.process.terminate()
                    assert driver.process.wait(60) == 0, driver.log()
                    wait_until(lambda: not workers_under(head) + workers_under(other))

                refused = host.run(*on_ray, "--workers", 1, env=env)
                assert refused.returncode == 1
                assert "needs a key" in refused.stderr

                (folder := tmp_path / "streamed").mkdir()
                job = streaming_job(folder, prepare=[noting(folder)])
                env["PATH"] = f"{Path(sys.executable).parent}:{env['PATH']}"
                env["SEQFEED_CACHE"] = str(folder / "cpu")
                prepared = host.run(ROOT / "deploy/ray/prepare.sh", job, folder / "shared", env=env)
                assert "2 of 2 parts" in prepared.stderr, prepared.stderr
                assert len(noted(folder)) == 165
                assert len(numbers(read_epoch(job, shared_cache=folder / "shared"))) == 165
                assert len(noted(folder)) == 165
