"""Jobs in which every token names its example and its place there, and ranks that act together."""

import gzip
import json
import warnings
from collections import Counter
from pathlib import Path

import numpy as np

from support.jobs import reference, snapshot, write_job

PLACES = 100  # Token t of example n is n * PLACES + t + 1.


def write_documents(folder, name, sizes, lengths=(1, 12), first_file=0, seed=0):
    """Shards of these many records. Return their glob."""
    (own := Path(folder, name)).mkdir(exist_ok=True)
    drawn = np.random.default_rng(seed).integers(lengths[0], lengths[1] + 1, sum(sizes)).tolist()
    lines = [
        json.dumps({"ids": list(range(n * PLACES + 1, n * PLACES + 1 + length))}) + "\n"
        for n, length in enumerate(drawn)
    ]
    for number, stop in list(enumerate(np.cumsum(sizes).tolist()))[first_file:]:
        content = "".join(lines[stop - sizes[number] : stop]).encode()
        path, packed = own / f"{number:03}.jsonl.gz", gzip.compress(content, 1, mtime=0)
        if not (path.exists() and path.read_bytes() == packed):
            path.write_bytes(packed)
    return f"{name}/*.jsonl.gz"


def all_tokens(folder, name):
    paths = sorted(Path(folder, name).glob("*.gz"))
    lines = b"".join(gzip.decompress(path.read_bytes()) for path in paths).splitlines()
    return [token for line in lines for token in json.loads(line)["ids"]]


def documents_job(folder, sources=None, batch=None, name="train", **keys):
    """Each source has its keys, and perhaps the `sizes` and `lengths` of `write_documents`."""
    tables = {}
    for source, own in (sources or {"a": {"weight": 1}, "b": {"weight": 1}}).items():
        own = dict(own)
        shape = own.pop("sizes", (30, 25, 15)), own.pop("lengths", (1, 12))
        tables[source] = {
            "files": write_documents(folder, source, *shape, seed=ord(source[0])),
            **own,
        }
    batch = batch or {"max_tokens": 40, "window": 50}
    return write_job(folder, name, sources=tables, batch=batch, **keys)


def tokens_of(batches):
    """Count each source's tokens."""
    return Counter(
        (segment.source, token)
        for batch in batches
        if not batch.filler
        for row, segments in zip(batch["ids"].tolist(), batch.segments, strict=True)
        for segment in segments
        for token in row[slice(*segment.extents["ids"])]
    )


def times_seen(folder, batches, source):
    """How often each of the source's tokens came, as a set for each example."""
    counts, by_example = tokens_of(batches), {}
    for token in all_tokens(folder, source):
        by_example.setdefault((token - 1) // PLACES, set()).add(counts[source, token])
    return by_example


def assert_passes_whole(folder, batches, source):
    """No example has come in part, and none has come twice more than another."""
    by_example = times_seen(folder, batches, source)
    assert all(len(times) == 1 for times in by_example.values()), by_example
    times = Counter(min(each) for each in by_example.values())
    assert max(times) - min(times) <= 1, times


def next_batch(loader):
    """The next batch, also if it is in the next epoch, or None at the end of the stream."""
    while not loader.finished:
        if (batch := next(iter(loader), None)) is not None:
            return batch
    return None


def take_steps(loader, steps):
    batches = []
    while steps and (batch := next_batch(loader)) is not None:
        batches.append(batch)
        steps -= batch.ends_step
    return batches


def full_snapshots(batches):
    return [(snapshot(batch), batch.phase) for batch in batches]


class Ranks:
    """All the ranks of a run, which make each call together. `batches` is all that they took."""

    def __init__(self, job, world_size=1, opener=reference, **options):
        self.job, self.batches, self.loaders = job, [], []
        self._open = lambda *rank: opener(self.job, *rank, **options)
        self.resume(world_size)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.call("close")

    def call(self, method, *arguments):
        results = [getattr(loader, method)(*arguments) for loader in self.loaders]
        assert all(each == results[0] for each in results), method
        return results[0] if results else None

    def take(self, steps):
        by_rank = [take_steps(loader, steps) for loader in self.loaders]
        taken = [batch for in_round in zip(*by_rank, strict=True) for batch in in_round]
        self.batches += taken
        return taken

    def finish_epoch(self):
        by_rank = [list(loader) for loader in self.loaders]
        self.batches += [batch for in_round in zip(*by_rank, strict=True) for batch in in_round]

    def resume(self, world_size, allow_changes=False):
        """Go on in new loaders, from a state that has been through JSON. Return the warnings."""
        state = json.loads(json.dumps(self.call("state_dict")))
        loaders = [self._open(rank, world_size) for rank in range(world_size)]
        self.call("close")
        self.loaders = loaders
        with warnings.catch_warnings(record=True) as heard:
            warnings.simplefilter("always")
            if state:
                self.call("load_state_dict", state, allow_changes)
        return {str(each.message) for each in heard}
