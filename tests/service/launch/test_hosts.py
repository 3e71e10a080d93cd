"""A coordinator, two worker hosts and two trainers, each with a network stack of its own."""

import select
from contextlib import ExitStack
from itertools import islice

import pytest

from support.far_trainer import digests, far_trainer
from support.jobs import pairs_job, reference
from support.namespaces import Switch, needs_namespaces, new_host
from support.network import new_key, workers_seen
from support.processes import SEQFEED, running, wait_until

pytestmark = [pytest.mark.slow, needs_namespaces]
ADDRESS = "tcp://10.77.0.1:5555"
STRETCH = 120  # Batches: several epochs, so more than anyone has built or fetched ahead.


@pytest.mark.timeout(400)
def test_the_stream_is_the_same_across_hosts_and_partitions(tmp_path):
    job, key = pairs_job(tmp_path, {"a": 150, "b": 70}), new_key(tmp_path / "key")
    caches = [tmp_path / "cache-0", tmp_path / "cache-1"]
    with ExitStack() as stack:
        enter = stack.enter_context
        expected = [digests(enter(reference(job, rank, 2))) for rank in range(2)]
        switch, hosts = Switch(enter(new_host())), [enter(new_host()) for _ in range(5)]
        for number, host in enumerate(hosts, 1):
            switch.plug(host, f"10.77.0.{number}")
        centre, worker_hosts, trainer_hosts = hosts[0], hosts[1:3], hosts[3:]

        def start(host, *arguments):
            return enter(running(host.command(*SEQFEED, *arguments, "--key-file", key)))

        def check(rank):
            assert trainers[rank].answer() == list(islice(expected[rank], STRETCH))

        def both_read():
            for rank, trainer in enumerate(trainers):
                trainer.ask(STRETCH)
                check(rank)

        service = start(centre, "serve", job, "--bind", "tcp://0.0.0.0:5555", "--workers", 0)
        for host, cache in zip(worker_hosts, caches, strict=True):
            start(host, "worker", ADDRESS, "--workers", 1, "--cache", cache)
        trainers = [
            enter(far_trainer(host, ADDRESS, key, rank, 2))
            for rank, host in enumerate(trainer_hosts)
        ]
        wait_until(lambda: workers_seen(service) == 2)
        both_read()

        for stranger in ("", new_key(tmp_path / "other")):
            with far_trainer(trainer_hosts[0], ADDRESS, stranger) as trainer:
                assert trainer.read(1) == ["AuthError"]

        # One side keeps the coordinator, a worker host and rank 0, and reads on.
        switch.cut(worker_hosts[0])
        switch.cut(trainer_hosts[1])
        for trainer in trainers:
            trainer.ask(STRETCH)
        check(0)
        service.wait_for_log("was silent")
        assert not select.select([trainers[1].process.stdout], [], [], 0)[0]

        # After the healing, the host that was cut off has to build everything.
        switch.cut(worker_hosts[1])
        switch.heal(worker_hosts[0])
        switch.heal(trainer_hosts[1])
        check(1)
        both_read()
        assert service.process.poll() is None
    assert all(any(path.is_file() for path in cache.rglob("*")) for cache in caches)


def test_insecure_serves_other_hosts_and_warns(tmp_path):
    job = pairs_job(tmp_path)
    flags = ["--bind", ADDRESS, "--workers", 1, "--insecure"]
    with new_host() as bridge, new_host() as centre, new_host() as other:
        switch = Switch(bridge)
        switch.plug(centre, "10.77.0.1")
        switch.plug(other, "10.77.0.2")
        with (
            running(centre.command(*SEQFEED, "serve", job, *flags)) as service,
            far_trainer(other, ADDRESS, "") as trainer,
            reference(job) as expected,
        ):
            assert trainer.read(10) == list(islice(digests(expected), 10))
            assert "no key" in service.log()
