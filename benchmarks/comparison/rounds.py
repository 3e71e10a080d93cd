"""Runs a work: each contender once to check what it delivers, then all in turn, round by round."""

import json
import math
import os
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from comparison.peers import HEAP, Peers, Unfit, checked_out, environment, last_line
from comparison.results import Entry, Result
from comparison.work import Contender, Data, Totals, Work
from harness import scratch_folder, tree_bytes

TRIAL_MAX_S = 600
SAMPLE_MIN_S = 0.1
SAMPLING_SHARE = 0.02  # Of one core. Reading PSS walks page tables, on the contender's own cores.


def run_work(
    name: str, work: Work, contenders: Sequence[Contender], data: Data, peers: Peers, rounds: int
) -> Result:
    entries = {
        each: Entry(each.label, each.ours, bool(each.packages), each.workers) for each in contenders
    }
    corpus = {each: data.small if each.small else data.whole for each in contenders}

    def trial(contender: Contender, mode: str) -> dict[str, float]:
        python = peers.python if contender.packages else sys.executable
        arguments = [name, contender.name, corpus[contender].folder, str(contender.workers), mode]
        variables = environment() if contender.ours else environment(*peers.folders) | HEAP
        if contender.commit:
            variables = environment(*checked_out(contender.commit, data.whole.folder))
        return _run_trial([python, "-m", "comparison.trial", *arguments], variables)

    def check(contender: Contender, entry: Entry) -> str:
        if contender.packages:
            entry.versions = peers.install(contender.packages.split())
        entry.tally = trial(contender, "check")
        _compare(entry.tally, corpus[contender].expected, work.tolerance)
        return "checked"

    def measure(contender: Contender, entry: Entry) -> str:
        found = trial(contender, "time")
        _compare(found, {"units": contender.epochs * entry.tally["units"]}, work.tolerance)
        entry.rounds.append(found)
        return f"round {len(entry.rounds)}, {entry.rates[-1]:,.0f} {work.unit}/s"

    for number, step in enumerate([check] + [measure] * rounds):
        # There and back, so that a drift in the machine's speed favours no contender.
        for contender in reversed(contenders) if number % 2 else contenders:
            entry, began_s = entries[contender], time.perf_counter()
            if entry.failure:
                continue
            try:
                told = step(contender, entry)
            except Unfit as reason:
                told = entry.failure = str(reason)
            took_s = time.perf_counter() - began_s
            print(f"{name}, {contender.name}: {told} ({took_s:.1f} s)", file=sys.stderr)
    return Result(name, data.title, work.unit, work.cpu_per, list(entries.values()))


def _compare(found: Totals, expected: Totals, tolerance: Totals) -> None:
    for key, value in expected.items():
        if not math.isclose(found.get(key, 0), value, rel_tol=tolerance.get(key, 1e-12)):
            raise Unfit(f"its {key!r} came to {found.get(key, 0):,}, and should be {value:,}")


def _run_trial(command: list[str | Path], variables: dict[str, str]) -> dict[str, float]:
    with scratch_folder() as folder, (folder / "log").open("w") as log:
        process = subprocess.Popen(
            [*command, folder / "found.json"],
            stdout=log,
            stderr=log,
            env=variables,
            process_group=0,
        )
        try:
            peak_bytes = _watch(process)
        finally:
            with suppress(ProcessLookupError):  # Nothing of it may run beside the next one.
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        told = (folder / "log").read_text(errors="replace")[-4000:]
        found = {"failure": f"it ended with status {process.returncode}: {last_line(told)}"}
        with suppress(FileNotFoundError):
            found = json.loads((folder / "found.json").read_text())
    if "failure" in found:
        print(told, file=sys.stderr)
        raise Unfit(found["failure"])
    if "peak_bytes" in found:
        found["peak_bytes"] = max(found["peak_bytes"], peak_bytes)
    return found


def _watch(process: subprocess.Popen) -> int:
    """Wait for the process to end, and return the most memory that its tree was seen to hold."""
    deadline_s, peak_bytes = time.monotonic() + TRIAL_MAX_S, 0
    while time.monotonic() < deadline_s:
        before_s = time.process_time()
        peak_bytes = max(peak_bytes, tree_bytes(process.pid))
        with suppress(subprocess.TimeoutExpired):
            process.wait(max(SAMPLE_MIN_S, (time.process_time() - before_s) / SAMPLING_SHARE))
            return peak_bytes
    raise Unfit(f"it had not finished after {TRIAL_MAX_S} s")
