"""A trainer for a test to run on another host, and the test's side of it.

For each line of input, which is a count, it reads so many batches and prints a digest of them.
"""

import hashlib
import os
import subprocess
import sys
from contextlib import contextmanager
from itertools import chain, islice, repeat

import seqfeed
from support.jobs import ROOT, snapshot


def digests(loader):
    """Of every batch, epoch after epoch."""
    for batch in chain.from_iterable(repeat(loader)):
        yield hashlib.sha256(repr(snapshot(batch)).encode()).hexdigest()[:16]


class FarTrainer:
    def __init__(self, process):
        self.process = process

    def ask(self, count):
        print(count, file=self.process.stdin, flush=True)

    def answer(self):
        return self.process.stdout.readline().split()

    def read(self, count):
        self.ask(count)
        return self.answer()


@contextmanager
def far_trainer(host, address, key_file, rank=0, world_size=1):
    command = host.command(sys.executable, "-m", __name__, address, key_file, rank, world_size)
    paths = os.pathsep.join(filter(None, [str(ROOT / "tests"), os.environ.get("PYTHONPATH")]))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=os.environ | {"PYTHONPATH": paths}, **pipes) as process:
        try:
            yield FarTrainer(process)
        finally:
            process.kill()


def main(address, key_file, rank, world_size):
    place = {"rank": int(rank), "world_size": int(world_size)}
    with seqfeed.connect(address, key_file=key_file or None, prefetch_bytes=0, **place) as loader:
        stream = digests(loader)
        for line in sys.stdin:
            print(*islice(stream, int(line)), flush=True)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except seqfeed.Error as fault:
        print(type(fault).__name__)
