"""What steering costs: a change every 100 steps, the state after 1,000 changes, and a long skip.

python benchmarks/steering.py CORPORA
"""

import json
import time
from itertools import islice
from pathlib import Path

import numpy as np

import seqfeed
from corpus import MAX_TOKENS, Corpora, corpora_parser
from harness import SETTLE_S, daemon, epochs_of, print_table, ratios, scratch_folder, spread

PAIRS, SHARDS = 3_000_000, 30
STEPS, STEPS_BETWEEN_CHANGES, CHANGES, SKIPPED = 10_000, 100, 1000, 100_000
SOURCES = ("a", "b", "c")
KINDS = {
    "Sorted pairs": f"batch.max_tokens = {MAX_TOKENS}",
    "Packed, in full steps of 16 rows of 2,048": (
        'fields.trg = {}\nmix.by = "trg"\nbatch.max_rows = 16\n'
        'pack = { field = "trg", length = 2048, full_steps = true }'
    ),
}


def write_job(folder: Path, keys: str) -> Path:
    """Write a job in which each source has a third of the shards."""
    lines = [keys]
    for number, name in enumerate(SOURCES):
        files = [f"ids/part{shard}.parquet" for shard in range(number, SHARDS, len(SOURCES))]
        lines.append(f"sources.{name} = {{ files = {json.dumps(files)}, weight = 1 }}")
    (job := folder / "steered.toml").write_text("\n".join(lines))
    return job


def read(address: str, steps: int, *, steers: bool) -> tuple[float, list[float], list[int]]:
    """Return the rate in tokens, and each change's wait for its first batch and size of state."""
    random, tokens, waits_s, sizes = np.random.default_rng(0), 0, [], []
    time.sleep(SETTLE_S)
    with seqfeed.connect(address) as loader:
        next(batches := epochs_of(loader))
        began_s = time.perf_counter()
        for _ in range(steps // STEPS_BETWEEN_CHANGES):
            changed_s = time.perf_counter()
            if steers:
                loader.set_weights(dict(zip(SOURCES, 0.1 + random.random(3), strict=True)))
            tokens += next(batches).step_tokens["trg"]
            waits_s.append(time.perf_counter() - changed_s)
            rest = islice(batches, STEPS_BETWEEN_CHANGES - 1)
            tokens += sum(batch.step_tokens["trg"] for batch in rest)
            sizes.append(len(json.dumps(loader.state_dict())))
        return tokens / (time.perf_counter() - began_s), waits_s, sizes


def skip_rate(address: str) -> float:
    time.sleep(SETTLE_S)
    with seqfeed.connect(address) as loader:
        next(iter(loader))
        began_s = time.perf_counter()
        loader.skip(SKIPPED)
        tokens = sum(each["tokens"]["trg"] for each in loader.progress().values())
        return tokens / (time.perf_counter() - began_s)


def measure(address: str, rounds: int) -> dict[str, str]:
    read(address, STEPS_BETWEEN_CHANGES, steers=False)  # It prepares the job.
    plain, steered, skipping = [], [], []
    for _ in range(rounds):
        plain.append(read(address, STEPS, steers=False)[0])
        steered.append(read(address, STEPS, steers=True)[0])
        skipping.append(skip_rate(address))
    _, waits_s, sizes = read(address, CHANGES * STEPS_BETWEEN_CHANGES, steers=True)
    return {
        "no change, million target tokens/s": spread([each / 1e6 for each in plain], ".1f"),
        f"a change every {STEPS_BETWEEN_CHANGES} steps, ratio": spread(
            ratios(steered, plain), ".2f"
        ),
        "from a change to its first batch, ms": spread([1e3 * each for each in waits_s], ".0f"),
        "the state over the first 100 changes, bytes": spread(sizes[:100], ".0f"),
        f"and over the last 100 of {CHANGES}": spread(sizes[-100:], ".0f"),
        f"skip({SKIPPED}), ratio": spread(ratios(skipping, plain), ".1f"),
    }


def main() -> None:
    parser = corpora_parser(__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    with scratch_folder() as folder:
        Corpora(options.corpora).write_ids(folder, PAIRS, SHARDS)
        for kind, keys in KINDS.items():
            with daemon(write_job(folder, keys), folder / "cache") as (address, _):
                print_table(f"{kind}, {options.rounds} rounds", measure(address, options.rounds))


if __name__ == "__main__":
    main()
