"""The service behind `seqfeed.local()`. Arguments: its folder, the worker count, the cache."""

import logging
import os
import sys
from pathlib import Path

from seqfeed.errors import Error
from seqfeed.key import read_key
from seqfeed_service.job.resolve import Resolved
from seqfeed_service.launch.daemon import Daemon
from seqfeed_service.launch.private import remove_folder, try_lock
from seqfeed_service.launch.signals import stop_requests


def main(folder: Path, workers: int, cache: Path) -> None:
    logging.basicConfig(format="seqfeed: %(message)s")
    job = Resolved.unpack((folder / "job").read_bytes())
    hold = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    key = read_key(folder / "key") if (folder / "key").exists() else None
    address = f"ipc://{folder}/socket"
    with stop_requests() as stop, Daemon([job], address, workers, cache, key=key) as daemon:
        while not (stop.is_set() or try_lock(hold)):
            daemon.turn()
    if try_lock(hold):
        remove_folder(folder, hold)


if __name__ == "__main__":
    try:
        main(Path(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3]))
    except Error as fault:
        sys.exit(f"seqfeed: {fault}")
