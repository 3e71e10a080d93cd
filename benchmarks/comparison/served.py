"""seqfeed as a contender: a daemon on loopback TCP, and one reader."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import seqfeed
from comparison.work import Read
from harness import daemon
from seqfeed_service.launch.ask import ask_status

ANSWER_WAIT_S = 60
POLL_S = 0.01


@contextmanager
def serve(job: Path, cache: Path, workers: int) -> Iterator[Read]:
    """The reader connects under the stopwatch, so nothing was built ahead for it."""
    with daemon(job, cache, workers) as (address, _), ExitStack() as stack:
        while len(ask_status(address, ANSWER_WAIT_S, None)["workers"]) < workers:
            time.sleep(POLL_S)

        def read(epochs: int) -> Iterator[seqfeed.Batch]:
            loader = stack.enter_context(seqfeed.connect(address, rank=0, world_size=1))
            for _ in range(epochs):
                yield from loader

        yield read
