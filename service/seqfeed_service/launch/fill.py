"""Fills the caches for some jobs, with a service of its own that no trainer reads from."""

import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path

from seqfeed_service.coordinator.division import Division, Portion
from seqfeed_service.job.resolve import ResolvedJob
from seqfeed_service.launch.local import socket_parent
from seqfeed_service.launch.service import Service
from seqfeed_service.prepare.catalog import Catalog


def fill_caches(
    jobs: Sequence[ResolvedJob],
    workers: int,
    cache: Path,
    shared_cache: str,
    portion: Portion | None,
    stop: threading.Event,
) -> dict[str, Catalog]:
    """Prepare the jobs, and return their catalogs. It returns early if `stop` is set.

    With a portion, only its blocks are built, and there are no catalogs. Streaming sources are
    read to their ends only for a portion or a shared cache, since a node's own would not hold them.
    """
    with (
        tempfile.TemporaryDirectory(prefix="seqfeed-", dir=socket_parent()) as folder,
        Service(
            jobs, f"ipc://{folder}/socket", workers, cache, shared_cache=shared_cache
        ) as service,
    ):
        served = service.core.jobs.values()
        for job in served if portion or shared_cache else ():
            job.division = Division(portion or Portion())
        while not all(job.division.is_over if portion else job.catalog for job in served):
            service.turn()
            service.check_preparing()
            if stop.is_set():
                break
    return {job.name: job.catalog for job in served if job.catalog and not portion}
