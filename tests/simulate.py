"""Simulates a range of seeds: `python tests/simulate.py 0 20000`. It stops at the first failure."""

import argparse
import logging
import tempfile
import time
from pathlib import Path

from simulation.cluster import simulate
from simulation.library import Library


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int)
    parser.add_argument("stop", type=int, help="the seed after the last")
    parser.add_argument("--log", action="store_true", help="show the coordinator's log")
    options = parser.parse_args()
    logging.basicConfig(level=logging.INFO if options.log else logging.ERROR, format="%(message)s")
    seeds, started_s, simulated_s = range(options.first, options.stop), time.process_time(), 0
    with tempfile.TemporaryDirectory() as folder, Library(Path(folder)).installed() as library:
        for seed in seeds:
            simulated_s += simulate(library, seed).network.now_s
            if (seed + 1) % 1000 == 0:
                print(f"passed up to seed {seed}", flush=True)
    print(
        f"{len(seeds):,} seeds passed: {simulated_s / 3600:.1f} simulated hours in "
        f"{time.process_time() - started_s:.0f} s of CPU"
    )


if __name__ == "__main__":
    main()
