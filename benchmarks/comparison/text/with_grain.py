"""Each worker holds the lines in memory."""

from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path

from comparison.drivers import grain_processes
from comparison.text.lines import Lines, read_lines
from comparison.work import Read


def start(folder: Path, workers: int) -> AbstractContextManager[Read]:
    return grain_processes.start(partial(Lines, folder, workers), len(read_lines(folder)), workers)
