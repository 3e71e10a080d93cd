"""Tries pairs of job keys: all of them, or a range such as `python tests/try_key_pairs.py 0 500`.

The pairs have a fixed random order. It goes on after a failure, and ends with the counts.
"""

import argparse
import logging
import math
import re
import sys
import tempfile
import time
import traceback
from collections import Counter
from itertools import permutations

from key_pairs.trial import all_pairs, prepared_folder, try_settings


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int, nargs="?", default=0)
    parser.add_argument("stop", type=int, nargs="?", help="the number after the last")
    parser.add_argument("--seed", type=int, default=0, help="of the order, and the kinds of job")
    parser.add_argument("--key", action="append", default=[], help="a regex for a setting to match")
    parser.add_argument("--seconds", type=float, default=math.inf, help="stop after so many")
    parser.add_argument("--quick", action="store_true", help="try them in process alone")
    options = parser.parse_args()
    logging.disable()  # The coordinator would log each job's warnings.
    pairs = [each for each in enumerate(all_pairs(options.seed)) if _has(each[1], options.key)]
    counts, stop_s = Counter(), time.monotonic() + options.seconds
    with tempfile.TemporaryDirectory() as place, prepared_folder(place) as folder:
        for number, pair in pairs[options.first : options.stop]:
            if time.monotonic() > stop_s:
                break
            try:
                counts[try_settings(folder, *pair, on_every_route=not options.quick)] += 1
            except Exception:
                counts["were faulty"] += 1
                print(f"pair {number}: {traceback.format_exc(limit=-3)}", flush=True)
    told = ", ".join(f"{count:,} {outcome}" for outcome, count in counts.most_common())
    print(f"of {len(pairs):,} pairs, {counts.total():,} were tried: {told}")
    return bool(counts["were faulty"])


def _has(pair, patterns):
    """Whether each pattern matches a setting of its own."""
    orders = permutations([setting.change for setting in pair[1:]])
    return any(all(map(re.search, patterns, changes)) for changes in orders)


if __name__ == "__main__":
    sys.exit(main())
