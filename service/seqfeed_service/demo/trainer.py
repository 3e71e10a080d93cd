"""A trainer that only counts. It takes the address, its rank, the world size and the epochs."""

import json
import sys
import time
from collections import Counter

import seqfeed


def main(address: str, rank: int, world_size: int, epochs: int) -> None:
    totals, sources = Counter[str](), Counter[str | None]()
    with seqfeed.connect(address, rank=rank, world_size=world_size) as loader:
        started_s = time.monotonic()
        for _ in range(epochs):
            for batch in loader:
                totals["batches"] += 1
                totals["pairs"] += batch.size
                sources.update(batch.sources)
                for name in ("src", "trg"):
                    totals["tokens"] += int(batch.lengths[name].sum())
                    totals["padded"] += batch[name].size
        print(json.dumps({**totals, "sources": sources, "seconds": time.monotonic() - started_s}))


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
