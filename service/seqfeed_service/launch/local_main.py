"""The process behind `seqfeed.local()`. It takes its folder, the worker count and the cache."""

import logging
import os
import sys
from pathlib import Path

from seqfeed.errors import Error
from seqfeed.net.auth import read_key
from seqfeed_service.cache.shared import shared_location
from seqfeed_service.coordinator.work import job_warnings
from seqfeed_service.job.resolve import ResolvedJob
from seqfeed_service.launch.local import remove_folder, try_lock
from seqfeed_service.launch.service import Service
from seqfeed_service.launch.signals import stop_requests


def main(folder: Path, workers: int, cache: Path) -> None:
    logging.basicConfig(format="seqfeed: %(message)s")
    job_warnings.disabled = True  # The trainer has the same standard error, and gives them itself.
    job = ResolvedJob.unpack((folder / "job").read_bytes())
    hold = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    key = read_key(folder / "key") if (folder / "key").exists() else None
    address = f"ipc://{folder}/socket"
    with (
        stop_requests() as stop,
        Service(
            [job], address, workers, cache, key=key, shared_cache=shared_location(None)
        ) as service,
    ):
        while not (stop.is_set() or try_lock(hold)):
            service.turn()
    if try_lock(hold):
        remove_folder(folder, hold)


if __name__ == "__main__":
    try:
        main(Path(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3]))
    except Error as fault:
        sys.exit(f"seqfeed: {fault}")
