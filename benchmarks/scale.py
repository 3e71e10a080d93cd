"""The same stream from ever more examples: rate, memory, start and resume should not change.

python benchmarks/scale.py CORPORA [--millions 10 100] [--keep DIR]
"""

import statistics
import time
from contextlib import nullcontext
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import seqfeed
from corpus import Corpora, corpora_parser
from harness import (
    SETTLE_S,
    daemon,
    epochs_of,
    prepare,
    print_table,
    private_bytes,
    ratios,
    scratch_folder,
    spread,
)

MILLION = 1_000_000
BASE_SHARDS, SHARDS = 20, 10_000
EARLY_STEP, LATE_STEP = 10, 100_000
SAMPLES = 20
RESUMES = 3


class Run(NamedTuple):
    first_s: float
    pairs_per_s: float
    private_mb: float
    early_s: float
    late_s: float


def resume_s(address: str, state: dict[str, Any]) -> float:
    time.sleep(SETTLE_S)
    began_s = time.perf_counter()
    with seqfeed.connect(address) as loader:
        loader.load_state_dict(state)
        assert next(epochs_of(loader)).step == state["step"]
        return time.perf_counter() - began_s


def run(folder: Path) -> Run:
    """Read from a new service, so that the rate includes first touching each page of the cache."""
    began_s = time.perf_counter()
    with daemon(folder / "ids.toml", folder / "cache") as (address, pid):
        with seqfeed.connect(address) as loader:
            batches = epochs_of(loader)
            pairs, peak_bytes = next(batches).size, 0
            first_s = time.perf_counter() - began_s
            pairs += sum(batch.size for batch in islice(batches, EARLY_STEP - 1))
            states = [loader.state_dict()]
            while (left := LATE_STEP - loader.state_dict()["step"]) > 0:
                some = islice(batches, min(left, LATE_STEP // SAMPLES))
                pairs += sum(len(batch["src"]) for batch in some)
                peak_bytes = max(peak_bytes, private_bytes(pid))
            rate = pairs / (time.perf_counter() - began_s - first_s)
            states.append(loader.state_dict())
        times = [[resume_s(address, state) for state in states] for _ in range(RESUMES)]
    return Run(first_s, rate, peak_bytes / 1e6, *map(statistics.median, zip(*times, strict=True)))


def report(runs: list[Run], base: list[Run]) -> dict[str, str]:
    first_s, rates, private_mb, early_s, late_s = zip(*runs, strict=True)
    return {
        "pairs/s": spread(rates, ",.0f"),
        "rate / that of 1M": spread(ratios(rates, [each.pairs_per_s for each in base]), ".2f"),
        "the service's private memory, MB": spread(private_mb, ".0f"),
        "launch to first batch, s": spread(first_s, ".2f"),
        "that / that of 1M": spread(ratios(first_s, [each.first_s for each in base]), ".2f"),
        f"resume at step {EARLY_STEP}, s": spread(early_s, ".3f"),
        f"resume at step {LATE_STEP:,}, s": spread(late_s, ".3f"),
    }


def main() -> None:
    parser = corpora_parser(__doc__)
    parser.add_argument("--millions", type=int, nargs="+", default=[10, 100], help="beside 1")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--keep", type=Path, help="keep the data there, some 300 MB a million")
    options = parser.parse_args()
    shards = {1: BASE_SHARDS} | dict.fromkeys(options.millions, SHARDS)
    with nullcontext(options.keep) if options.keep else scratch_folder() as root:
        folders = {millions: root / f"{millions}M-{shards[millions]}" for millions in shards}
        for millions, folder in folders.items():
            if not (folder / "ids.toml").exists():
                Corpora(options.corpora).write_ids(folder, millions * MILLION, shards[millions])
            took_s, _ = prepare(folder / "ids.toml", folder / "cache")
            print(f"prepared {millions}M in {took_s:.0f} s", flush=True)
        runs: dict[int, list[Run]] = {millions: [] for millions in folders}
        for folder in folders.values():
            run(folder)  # This brings the cache into memory.
        for _ in range(options.rounds):
            for millions, folder in folders.items():
                runs[millions].append(run(folder))
    for millions, own in runs.items():
        print_table(f"{millions}M pairs in {shards[millions]:,} shards", report(own, runs[1]))


if __name__ == "__main__":
    main()
