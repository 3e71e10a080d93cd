"""What this process takes of its machine, for `seqfeed status`."""

import time

import psutil


def process_usage() -> tuple[float, int]:
    """Return the CPU seconds so far, and the resident bytes, with the cache's mapped pages."""
    return time.process_time(), psutil.Process().memory_info().rss
