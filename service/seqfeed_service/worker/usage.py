"""What this process takes of its machine, for `seqfeed status`."""

import time

import psutil


def process_usage() -> tuple[float, int]:
    """CPU seconds so far, and resident bytes, which count the cache's mapped pages too."""
    return time.process_time(), psutil.Process().memory_info().rss
