"""`seqfeed worker`."""

import logging
import time

from seqfeed.address import normalize
from seqfeed.key import read_key
from seqfeed.link import Link
from seqfeed_service.cli.options import Address, CacheFolder, KeyFile, Workers
from seqfeed_service.launch.ask import Messenger
from seqfeed_service.launch.daemon import TURN_S, stop_requests
from seqfeed_service.launch.pool import Pool, default_workers
from seqfeed_service.store.folder import cache_folder

log = logging.getLogger(__name__)


def worker(
    address: Address, workers: Workers = None, cache: CacheFolder = None, key_file: KeyFile = None
) -> None:
    """Run workers for a daemon. They wait for it to start, and rejoin it when it restarts."""
    address, count, folder = normalize(address), workers or default_workers(), cache_folder(cache)
    key = read_key(key_file)
    link = Link(address, Messenger(), key)
    try:
        with stop_requests() as stop, Pool(address, count, folder, key) as pool:
            log.info("running %d workers for %s", count, address)
            while not stop.is_set():
                time.sleep(TURN_S)
                link.check_admitted()
                for died in pool.stop() if stop.is_set() else pool.tend():
                    with link.core() as messenger:
                        messenger.outbox.append(died)
                    if died.cause:
                        log.warning("worker %s %s, and is replaced", died.worker, died.cause)
    finally:
        link.close()
