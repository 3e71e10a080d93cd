"""Workers as Ray actors, and preparing as Ray tasks. Batches and blocks never pass through Ray.

Each actor supervises one worker process, as `seqfeed worker` does, so a record that kills its
worker is still named. Only the key file's path is sent, since Ray keeps and shows the arguments.
"""

import logging
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from seqfeed import errors
from seqfeed.errors import Error
from seqfeed.net.address import is_loopback
from seqfeed.net.auth import read_key
from seqfeed_service.cache.folder import cache_folder
from seqfeed_service.coordinator.division import Portion
from seqfeed_service.job.resolve import ResolvedJob
from seqfeed_service.launch.fill import fill_caches
from seqfeed_service.launch.host import host_workers
from seqfeed_service.launch.pool import DEFAULT_WORKERS_MAX
from seqfeed_service.launch.signals import stop_requests

try:
    import ray
except ImportError:
    raise Error("--ray needs Ray; install it with `pip install ray`") from None

log = logging.getLogger(__name__)
_POLL_S = 0.5
_RETRIES = 5
_STOP_WAIT_S = 4.0


class Orders(NamedTuple):
    """What each actor is told. The paths are absolute, and are looked up on the actor's node."""

    address: str
    cache: Path | None
    cache_bytes: int | None
    key_file: Path | None
    shared_cache: str = ""


class SeqfeedWorker:
    """The actor. It starts work when it is made, so a restart by Ray needs no call from us."""

    def __init__(self, orders: Orders) -> None:
        logging.basicConfig(format="%(message)s")
        self._stop = threading.Event()
        self._running = ThreadPoolExecutor(1).submit(self._run, orders)

    def fault(self) -> tuple[str, str] | None:
        """Return the kind and text of the error that ended its work, if one has."""
        if self._running.done() and (error := self._running.exception()):
            return _described(error)
        return None

    def stop(self) -> None:
        self._stop.set()
        wait([self._running])

    def _run(self, orders: Orders) -> None:
        key, cache = read_key(orders.key_file), cache_folder(orders.cache, orders.cache_bytes)
        host_workers(orders.address, 1, cache, key, self._stop, orders.shared_cache)


@contextmanager
def _cluster() -> Iterator[int]:
    """Join the Ray cluster, and give its number of CPUs."""
    try:
        ray.init(address="auto", logging_level=logging.WARNING)
    except ConnectionError as fault:
        raise Error(
            f"cannot join a Ray cluster; run `ray start` here, or set RAY_ADDRESS\n{fault}"
        ) from None
    try:
        yield int(ray.cluster_resources().get("CPU", 0))
    finally:
        ray.shutdown()


def prepare_on_ray(
    jobs: list[ResolvedJob],
    cache: Path | None,
    cache_bytes: int | None,
    shared: str,
    count: int | None,
) -> None:
    """Run one task for each of `count` portions. Ray runs a task again if its node is lost."""
    with _cluster() as cores:
        count = count or max(cores, 1)
        as_task = ray.remote(num_cpus=1, max_retries=_RETRIES, scheduling_strategy="SPREAD")
        fill, packed = as_task(_fill_portion), ray.put([job.pack() for job in jobs])
        left = [
            fill.remote(packed, cache, cache_bytes, shared, Portion(n, count)) for n in range(count)
        ]
        while left:
            (done,), left = ray.wait(left)
            try:
                if fault := ray.get(done):
                    raise errors.rebuild(*fault)
            except ray.exceptions.RayError as failure:
                raise _cannot_run(failure) from None
            log.info("%d of %d parts are prepared", count - len(left), count)


def _fill_portion(
    packed: list[bytes], cache: Path | None, cache_bytes: int | None, shared: str, portion: Portion
) -> tuple[str, str] | None:
    jobs = list(map(ResolvedJob.unpack, packed))
    try:
        fill_caches(jobs, 1, cache_folder(cache, cache_bytes), shared, portion, threading.Event())
    except Error as error:
        return _described(error)
    return None


def _described(error: BaseException) -> tuple[str, str]:
    return type(error).__name__, f"on {ray.util.get_node_ip_address()}: {error}"


def _cannot_run(failure: Exception) -> Error:
    return Error(f"Ray cannot run a worker; is seqfeed installed on every node?\n{failure}")


def host_on_ray(orders: Orders, count: int | None) -> None:
    """Run actors until this process is told to stop. They end with it, however it ends."""
    with _cluster() as cores:
        count = count or max(min(cores, DEFAULT_WORKERS_MAX), 1)
        if is_loopback(orders.address) and len(ray.nodes()) > 1:
            log.warning("only actors on the service's machine can reach %s", orders.address)
        if count > cores:
            log.warning("the cluster has %d CPUs, so some workers wait for it to grow", cores)
        # They are spread out, since a lost node then takes the fewest workers with it.
        as_actor = ray.remote(num_cpus=1, max_restarts=-1, scheduling_strategy="SPREAD")
        actor_class = as_actor(SeqfeedWorker)
        with stop_requests() as stop:  # This must come after Ray has set its own handler.
            actors = [actor_class.remote(orders) for _ in range(count)]
            log.info("running %d workers on Ray for %s", count, orders.address)
            _watch(actors, stop)
            stopping = [each.stop.remote() for each in actors]
            ray.wait(stopping, num_returns=count, timeout=_STOP_WAIT_S)


def _watch(actors: list[Any], stop: threading.Event) -> None:
    """Wait for `stop`. Raise what no restart would cure, such as a wrong key."""
    asked = {actor.fault.remote(): actor for actor in actors}
    while not stop.is_set():
        time.sleep(_POLL_S)
        for reply in ray.wait(list(asked), num_returns=len(asked), timeout=0)[0]:
            try:
                with suppress(ray.exceptions.ActorUnavailableError):  # Ray is restarting it.
                    if fault := ray.get(reply):
                        raise errors.rebuild(*fault)
            except ray.exceptions.RayError as failure:
                raise _cannot_run(failure) from None
            actor = asked.pop(reply)
            asked[actor.fault.remote()] = actor
