from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from comparison.served import serve
from comparison.work import Read
from harness import scratch_folder


def start(folder: Path, workers: int) -> AbstractContextManager[Read]:
    return serve(folder / "job.toml", folder / "cache", workers)


@contextmanager
def start_cold(folder: Path, workers: int) -> Iterator[Read]:
    with scratch_folder() as cache, serve(folder / "job.toml", cache, workers) as read:
        yield read
