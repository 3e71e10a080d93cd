"""Runs a service, its workers and two trainers, and reports what the trainers got."""

import json
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from seqfeed.errors import Error
from seqfeed.net.address import loopback
from seqfeed_service.demo.data import WEIGHTS, write_job
from seqfeed_service.job.resolve import resolve
from seqfeed_service.launch.pool import python_command
from seqfeed_service.launch.service import Service

_WORKERS = 2
_TRAINERS = 2
_EPOCHS = 20


def run_demo(folder: Path, cache: Path) -> None:
    print("Making a corpus and a tokenizer from the standard library's docstrings...", flush=True)
    job = resolve(write_job(folder))
    with Service([job], f"tcp://{loopback()}:0", _WORKERS, cache) as service, ExitStack() as stack:
        print(f"The service is at {service.address}, with {_WORKERS} workers.", flush=True)
        started_s = time.monotonic()
        while not (catalog := service.core.jobs[job.name].catalog):
            service.turn()
            service.check_preparing()
        pairs = sum(facts.kept for facts in catalog.sources.values())
        print(f"They tokenized {pairs:,} pairs, once, in {time.monotonic() - started_s:.1f} s.")
        print(f"{_TRAINERS} trainers read {_EPOCHS} epochs:\n", flush=True)
        trainers = []
        for rank in range(_TRAINERS):
            arguments = (service.address, rank, _TRAINERS, _EPOCHS)
            command = python_command("seqfeed_service.demo.trainer", *arguments)
            trainers.append(stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE)))
            stack.callback(trainers[-1].kill)
        while any(trainer.poll() is None for trainer in trainers):
            service.turn()
        if any(trainer.returncode for trainer in trainers):
            raise Error("a trainer failed; the reason is printed above")
        _report([json.loads(trainer.communicate()[0]) for trainer in trainers])


def _report(results: list[dict[str, Any]]) -> None:
    def total(name: str) -> int:
        return sum(result[name] for result in results)

    for rank, result in enumerate(results):
        rate = result["pairs"] / result["seconds"]
        print(f"  rank {rank}   {result['batches']:,} batches, {rate:,.0f} pairs/s")
    seconds = max(result["seconds"] for result in results)
    pairs_per_s, tokens_per_s = total("pairs") / seconds, total("tokens") / seconds
    print(f"  in all   {pairs_per_s:,.0f} pairs/s, {tokens_per_s:,.0f} tokens/s")
    print(f"  padding  {1 - total('tokens') / total('padded'):.1%}")
    for name, weight in WEIGHTS.items():
        share = sum(result["sources"].get(name, 0) for result in results) / total("pairs")
        print(f"  mix      {name} {share:.1%} (asked for {weight:.0%})")
