"""How streaming scales: with the workers, with the corpus, and in the reach of its shuffle.

python benchmarks/streaming_scale.py DOCUMENTS MODEL [--only workers coordinator bounded shuffle]

The arguments are those of `streaming.py`.
"""

import argparse
import gzip
import json
import statistics
import time
from collections import Counter
from itertools import islice
from pathlib import Path

import numpy as np
import psutil

import seqfeed
from harness import cpu_s, daemon, print_table, private_bytes, sampling, scratch_folder, wait_until
from seqfeed_service.cache.folder import cache_folder, stored_blocks
from seqfeed_service.launch.ask import ask_status
from streaming_corpus import Shards

SLOW = """
import time

def slow(record, context):
    time.sleep(0.01)
    return {"text": record["text"][:2000]}
"""
CLASSES, CLASS_SHARDS, LINES = 20, 10, 20_000


def _pass(address: str) -> tuple[float, int]:
    """Return the seconds and the tokens of one pass, from the moment of connecting."""
    began_s = time.perf_counter()
    with seqfeed.connect(address) as loader:
        tokens = sum(int(batch.lengths["text"].sum()) for batch in loader)
    return time.perf_counter() - began_s, tokens


def _await_workers(address: str, count: int) -> None:
    wait_until(lambda: time.sleep(0.1) or ask_status(address, 60)["streams"][0]["workers"] == count)


def workers(shards: Shards) -> None:
    """A function that sleeps makes reading slow without using a core."""
    folder = shards.corpus(16, tokenizer="bytes", more='prepare = [{ call = "slow:slow" }]')
    (folder / "slow.py").write_text(SLOW)
    times_s = {}
    for count in (1, 8, 24):
        with scratch_folder() as cache, daemon(folder / "job.toml", cache, count) as (address, _):
            _await_workers(address, count)
            times_s[count] = _pass(address)[0]
    rows = {
        f"{n} workers": f"{s:.1f} s, {times_s[1] / s:.1f} times one" for n, s in times_s.items()
    }
    print_table("A pass over 16 shards, with 10 ms of sleep for each record", rows)


def coordinator(shards: Shards) -> None:
    folder = shards.corpus(count := 20)
    with scratch_folder() as cache, daemon(folder / "job.toml", cache) as (address, pid):
        _await_workers(address, 2)
        hub = psutil.Process(pid)
        before = cpu_s([hub]), cpu_s(hub.children())
        wall_s, tokens = _pass(address)
        own_s, workers_s = cpu_s([hub]) - before[0], cpu_s(hub.children()) - before[1]
        cached_bytes = sum(each.size_bytes for each in stored_blocks(cache))
        # The second time the workers only look their blocks up, so the coordinator hardly idles.
        before = cpu_s([hub]), cpu_s(hub.children())
        _pass(address)
        warm_s, again_s = cpu_s([hub]) - before[0], cpu_s(hub.children()) - before[1]
    text_gb = count * shards.text_bytes / 1e9
    rows = {
        "tokens": f"{tokens / text_gb / 1e6:.0f} million, in {wall_s / text_gb:.0f} s",
        "workers' CPU": f"{workers_s / text_gb:.0f} s, or {again_s / text_gb:.1f} s if cached",
        "coordinator's CPU": f"{own_s / text_gb:.2f} s, or {warm_s / text_gb:.2f} s if cached",
        "cache": f"{cached_bytes / text_gb / 1e9:.2f} GB",
    }
    print_table("For each GB of text", rows)


def bounded(shards: Shards) -> None:
    """Bytes stand in for tokens here, since they fill the cache fastest."""
    folder, seen = shards.corpus(count := 200, tokenizer="bytes"), Counter[int]()
    limit_bytes = 2 * count * shards.text_bytes // 20  # A byte is cached as two.
    with scratch_folder() as cache:
        cache_folder(cache, limit_bytes)
        with (
            daemon(folder / "job.toml", cache) as (address, pid),
            seqfeed.connect(address) as loader,
        ):
            hub = psutil.Process(pid)

            def gauges() -> tuple[int, ...]:
                disk_bytes = sum(each.size_bytes for each in stored_blocks(cache))
                own_bytes = (memory := hub.memory_info()).rss - memory.shared
                descriptors = sum(each.num_fds() for each in [hub, *hub.children()])
                return own_bytes, private_bytes(pid) - own_bytes, disk_bytes, descriptors

            with sampling(gauges, 0.25) as samples:
                for batch in (batch for _ in range(2) for batch in loader):
                    seen.update(s.id for row in batch.segments for s in row if s.begin == 0)
    if len(seen) != count * shards.documents or set(seen.values()) != {2}:
        raise SystemExit("not every document came twice")
    quarters = [each.max(axis=0) for each in np.array_split(np.array(samples[1:]), 4)]
    names = ["coordinator, MB", "workers, MB", "cache, MB", "descriptors"]
    rows = {
        name: "  ".join(f"{each[number] / (1e6 if 'MB' in name else 1):5.0f}" for each in quarters)
        for number, name in enumerate(names)
    }
    print_table(
        f"Peaks in each quarter of two passes, with {limit_bytes / 1e6:.0f} MB of cache", rows
    )


def shuffle(shards: Shards) -> None:
    (folder := shards.folder / "classes").mkdir()
    for number in range(CLASSES * CLASS_SHARDS):
        line = json.dumps({"class": number // CLASS_SHARDS, "text": "word " * 20}) + "\n"
        (folder / f"{number:03}.jsonl.gz").write_bytes(gzip.compress((line * LINES).encode(), 1))
    rows = {}
    for interleave in (16, 64, 200):
        source = f'{{ files = "*.gz", streaming = true, interleave = {interleave} }}'
        (folder / "job.toml").write_text(f"sources.a = {source}\nbatch.max_rows = 256\n")
        with scratch_folder() as cache, seqfeed.local(folder / "job.toml", cache=cache) as loader:
            found = [len(set(batch["class"].tolist())) for batch in islice(loader, 12_000)]
        rows[f"interleave = {interleave}"] = (
            f"{statistics.median(found):.0f}, at least {min(found)}"
        )
    print_table("Classes in a typical batch of 256, of 20 stored one after another", rows)


def main() -> None:
    works = {each.__name__: each for each in (workers, coordinator, bounded, shuffle)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("documents", type=Path)
    parser.add_argument("model", type=Path)
    parser.add_argument("--only", nargs="+", choices=works, default=works)
    options = parser.parse_args()
    with scratch_folder() as folder:
        shards = Shards(folder, options.documents, options.model)
        for work in options.only:
            works[work](shards)


if __name__ == "__main__":
    main()
