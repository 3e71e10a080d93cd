"""Retries work that storage made fail."""

import errno
import logging
import time
from collections.abc import Callable
from typing import TypeVar

from seqfeed.errors import Unavailable, readable
from seqfeed_service.util.activity import activity

log = logging.getLogger(__name__)
ResultT = TypeVar("ResultT")
RETRY_WAITS_S = (0.1, 0.5, 2.0, 5.0, 10.0)
_LASTING = {errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOENT}


def with_retries(work: Callable[[], ResultT]) -> ResultT:
    """Call `work` again after each OSError that may pass. At last, raise Unavailable."""
    waits_s = iter(RETRY_WAITS_S)
    while True:
        try:
            return work()
        except OSError as fault:
            if fault.errno in (errno.ENOSPC, errno.EDQUOT):
                raise Unavailable(
                    f"the cache's disk is full ({fault}); free space, or choose another cache"
                ) from None
            if fault.errno in _LASTING or (wait_s := next(waits_s, None)) is None:
                raise Unavailable(f"storage failed: {fault}") from None
            why = readable(str(fault))
            log.warning("storage failed, and is tried again in %g s: %s", wait_s, why)
            time.sleep(wait_s)
            activity.tick()
