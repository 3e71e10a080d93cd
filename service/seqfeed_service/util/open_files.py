"""Lifts the soft limit on a process's open files, which is often 1,024."""

import resource
from contextlib import suppress


def allow_open_files() -> None:
    with suppress(ValueError, OSError):
        _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
