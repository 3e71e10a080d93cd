"""Workers for a coordinator that runs elsewhere."""

import logging
import threading
import time
from functools import partial
from pathlib import Path

from seqfeed.net.auth import Key
from seqfeed.net.link import Link
from seqfeed_service.launch.ask import Messenger
from seqfeed_service.launch.pool import Pool
from seqfeed_service.protocol.tasks import Died

log = logging.getLogger(__name__)
_TEND_EVERY_S = 0.05


def host_workers(
    address: str,
    count: int,
    cache: Path,
    key: Key | None,
    stop: threading.Event,
    shared_cache: str = "",
) -> None:
    """Run workers until `stop` is set.

    Those that die or freeze are replaced, and the coordinator is told.
    """
    link = Link(address, Messenger(), key)
    try:
        with Pool(address, count, cache, key, shared_cache) as pool:
            log.info("running %d workers for %s", count, address)
            stopping = False
            while not stopping:
                time.sleep(_TEND_EVERY_S)
                link.check_admitted()
                stopping = stop.is_set()
                for news in pool.stop() if stopping else pool.tend():
                    link.post(partial(Messenger.send, message=news))
                    if isinstance(news, Died) and news.cause:
                        what = f"{news.cause} in {news.doing}" if news.doing else news.cause
                        log.warning("worker %s %s, and is replaced", news.worker, what)
    finally:
        link.close()
