"""Runs one contender once, with this fresh process as the trainer, and writes JSON figures.

python -m comparison.trial WORK CONTENDER FOLDER WORKERS check|time OUTPUT
"""

import json
import os
import pkgutil
import sys
import time
import traceback
from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path

from comparison import load_work
from comparison.work import Contender, Read, Work
from harness import tree_bytes

Start = Callable[[], AbstractContextManager[Read]]


def check(work: Work, start: Start) -> dict[str, float]:
    total: Counter[str] = Counter()
    with start() as read:
        for batch in read(1):
            total.update(work.totals(batch))
    return total


def measure(work: Work, contender: Contender, start: Start) -> dict[str, float]:
    launched = time.perf_counter(), time.process_time()
    with start() as read:
        wall_s, cpu_s = (
            launched if contender.from_launch else (time.perf_counter(), time.process_time())
        )
        batches, take = iter(read(contender.epochs)), work.take
        units = take(next(batches))
        first_s = time.perf_counter() - launched[0]
        for batch in batches:
            units += take(batch)
        return {
            "wall_s": time.perf_counter() - wall_s,
            "cpu_s": time.process_time() - cpu_s,
            "first_s": first_s,
            "units": units,
            "peak_bytes": tree_bytes(os.getpid()),  # The runner's samples may have missed the end.
        }


def main() -> None:
    work_name, name, folder, workers, mode, output = sys.argv[1:]
    work = load_work(work_name)
    contender = next(each for each in work.contenders if each.name == name)
    try:
        # Imported before any clock starts: a trainer has loaded its framework anyway.
        function = pkgutil.resolve_name(f"comparison.contenders.{contender.start}")
        start = partial(function, Path(folder), int(workers))
        found = check(work, start) if mode == "check" else measure(work, contender, start)
    except Exception as error:
        traceback.print_exc()
        found = {"failure": f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"}
    Path(output).write_text(json.dumps(found, default=float))


if __name__ == "__main__":
    main()
