"""seqfeed as a contender: a service on loopback TCP, and one reader.

The untimed check leaves the cache that the timed rounds read, unless they are cold.
"""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import seqfeed
from comparison.work import Read
from harness import daemon, scratch_folder
from seqfeed_service.launch.ask import ask_status

ANSWER_WAIT_S = 60
POLL_S = 0.01


@contextmanager
def serve(job: str, folder: Path, workers: int, *, cold: bool = False) -> Iterator[Read]:
    """The reader connects under the stopwatch, so nothing was built ahead for it."""
    with ExitStack() as stack:
        cache = stack.enter_context(scratch_folder()) if cold else folder / "cache"
        address, _ = stack.enter_context(daemon(folder / job, cache, workers))
        while len(ask_status(address, ANSWER_WAIT_S, None)["workers"]) < workers:
            time.sleep(POLL_S)

        def read(epochs: int) -> Iterator[seqfeed.Batch]:
            loader = stack.enter_context(seqfeed.connect(address, rank=0, world_size=1))
            for _ in range(epochs):
                yield from loader

        yield read


ids = partial(serve, "ids.toml")
batched = partial(serve, "batched.toml")
text = partial(serve, "text.toml")
text_cold = partial(text, cold=True)
packing = partial(serve, "job.toml")
packing_cold = partial(packing, cold=True)


@contextmanager
def speech(folder: Path, workers: int) -> Iterator[Read]:
    with serve("fbank.toml", folder, workers) as read:
        yield lambda epochs: ((each["audio"], each.lengths["audio"]) for each in read(epochs))
