from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from comparison.served import serve
from comparison.work import Read


@contextmanager
def start(folder: Path, workers: int) -> Iterator[Read]:
    with serve(folder / "fbank.toml", folder / "cache", workers) as read:
        yield lambda epochs: ((each["audio"], each.lengths["audio"]) for each in read(epochs))
