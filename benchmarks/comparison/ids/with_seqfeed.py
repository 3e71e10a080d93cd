from contextlib import AbstractContextManager
from pathlib import Path

from comparison.served import serve
from comparison.work import Read


def start(folder: Path, workers: int) -> AbstractContextManager[Read]:
    return serve(folder / "ids.toml", folder / "cache", workers)
