"""The memory of a process and all that it started."""

from contextlib import suppress

import psutil


def tree_bytes(pid: int) -> int:
    """Proportional set size, so that a page which several of them share counts once."""
    total = 0
    with suppress(psutil.Error):
        root = psutil.Process(pid)
        for process in [root, *root.children(recursive=True)]:
            with suppress(psutil.Error):
                total += process.memory_full_info().pss
    return total
