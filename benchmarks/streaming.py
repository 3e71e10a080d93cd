"""Streams packed documents from a cold start: the first batch, a resume, and the steady rate.

python benchmarks/streaming.py DOCUMENTS MODEL [--only start resume rate s3] [--venv DIR]

DOCUMENTS is a gzip JSONL file with a column `text`, and MODEL a SentencePiece model. Every trial is
a new process with an empty cache, and is timed from its launch. With `--venv`, Zephon and Hugging
Face's streaming are installed there, and are tried too.
"""

import argparse
import json
import os
import select
import socket
import socketserver
import subprocess
import sys
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import seqfeed
from comparison.peers import Peers, environment
from harness import print_table, ratios, scratch_folder, spread
from seqfeed.state import Position, from_state, to_state
from seqfeed_service.plan.window_plan import WindowPlan
from seqfeed_service.streaming.series import CycleStart, Slot
from streaming_corpus import Shards

TRIAL = Path(__file__).with_name("streaming_trial.py")
YARDSTICK_BYTES = 70_000_000
LARGE_BYTES = 10**9
PASS_SHARDS, INTERLEAVE = 20, 16
DELAY_S = 0.05


class Timed(NamedTuple):
    first_s: float
    total_s: float
    tokens: int

    @property
    def rate(self) -> float:
        return self.tokens / (self.total_s - self.first_s) / 1e6


class Bench:
    def __init__(self, shards: Shards, peers: Peers | None, rounds: int) -> None:
        self._shards, self._peers, self._rounds = shards, peers, range(rounds)
        self._peer_names = ["datasets", "zephon"] if peers else []
        self._repeats = LARGE_BYTES // shards.stored_bytes + 1

    def start(self) -> None:
        shards, found = self._shards, defaultdict(list)
        few, small = shards.corpus(PASS_SHARDS), f"{shards.text_bytes / 1e6:.0f} MB"
        corpora = {
            f"20 shards of {small}": few,
            f"20,000 shards of {small}": shards.corpus(20_000),
            "20 gzip shards of 1 GB": shards.corpus(PASS_SHARDS, self._repeats),
        }
        count = -(-YARDSTICK_BYTES // shards.text_bytes)
        for _ in self._rounds:
            alone = self._run("tokenizer", shards.corpus(count), "pass")
            share = YARDSTICK_BYTES / (count * shards.text_bytes)
            found["SentencePiece on 70 MB"].append((alone.total_s - alone.first_s) * share)
            for name, folder in corpora.items():
                found[f"seqfeed, {name}"].append(self._run("seqfeed", folder).first_s)
                if self._peers:
                    found[f"datasets, {name}"].append(self._run("datasets", folder).first_s)
            if self._peers:  # It indexes every shard first, which would take hours on the others.
                (few / "data/index.json").unlink(missing_ok=True)
                for label in ("zephon, 20 shards, with indexing", "zephon, 20 shards, indexed"):
                    found[label].append(self._run("zephon", few).first_s)
        _print("Seconds to the first batch", found, ".2f", f"seqfeed, 20 shards of {small}")

    def resume(self) -> None:
        """The large shards are tried once, since passing over their first halves takes minutes."""
        for count, repeats, rounds in (
            (20_000, 1, self._rounds),
            (PASS_SHARDS, self._repeats, [0]),
        ):
            found, megabytes = defaultdict(list), self._shards.text_bytes * repeats >> 20
            for number in rounds:
                folder = self._shards.corpus(count, repeats)
                found["first batch"].append(self._run("seqfeed", folder).first_s)
                _save_deep_state(folder, (number + 0.5) / len(rounds), megabytes)
                found["resume"].append(self._run("seqfeed", folder).first_s)
            title = f"Seconds to a batch from a cold cache, with {megabytes:,} MiB of text a shard"
            _print(title, found, ".2f", "first batch")

    def rate(self) -> None:
        folder, found = self._shards.corpus(PASS_SHARDS), defaultdict(list)
        for _ in self._rounds:
            names = ("tokenizer", "loop", "seqfeed", *self._peer_names)
            timed = {name: self._run(name, folder, "pass") for name in names}
            for name, own in timed.items():
                if not 1 <= own.tokens / timed["tokenizer"].tokens <= 1.001:  # Padding may count.
                    raise SystemExit(f"{name} did not give the tokenizer's number of tokens")
                found[name].append(own.rate)
        _print("Million tokens a second, from the first batch on", found, ".2f", "tokenizer")

    def s3(self) -> None:
        sys.path.append(str(Path(__file__).parents[1] / "tests"))
        from support.s3 import s3_server
        from support.web import s3_environment

        shards, found, downloaded = self._shards, defaultdict(list), []
        local = shards.corpus(PASS_SHARDS)
        stored_bytes = sum(path.stat().st_size for path in local.glob("data/*.gz"))
        with scratch_folder() as remote, s3_server(remote, local / "data") as port:
            shards.write_job(remote, files="s3://corpus/data/*.gz")
            for _ in self._rounds:
                with _slow_relay(port) as (slow_port, seen):
                    found["S3"].append(
                        self._run("seqfeed", remote, "pass", s3_environment(slow_port))
                    )
                downloaded.append(seen["bytes"] / stored_bytes)
                found["local"].append(self._run("seqfeed", local, "pass"))
        rates = {name: [each.rate for each in own] for name, own in found.items()}
        _print("Million tokens a second, with 50 ms added to each request", rates, ".2f", "local")
        print(f"  downloaded {spread(downloaded, '.3f')} times the corpus")

    def _run(
        self, contender: str, folder: Path, extent: str = "first", env: Mapping[str, str] = {}
    ) -> Timed:
        is_peer = self._peers and contender in self._peer_names
        python = self._peers.python if self._peers and is_peer else sys.executable
        with scratch_folder() as cache:
            own = environment() | dict(env) | {"SEQFEED_CACHE": str(cache), "HF_HOME": str(cache)}
            command = [python, TRIAL, contender, folder, self._shards.model, extent]
            began_s = time.time()
            done = subprocess.run(command, capture_output=True, text=True, env=own, check=False)
        if not done.stdout:
            raise SystemExit(f"{contender} failed:\n{done.stderr}")
        first_s, end_s, tokens = json.loads(done.stdout.splitlines()[-1])
        return Timed(first_s - began_s, end_s - began_s, tokens)


def _save_deep_state(folder: Path, depth: float, blocks: int) -> None:
    """Save a state from the middle of a window of full size, at `depth` in the pass and its shards.

    Reading so far would take days. So the stream is made to go on from a cycle that is put there.
    """
    with scratch_folder() as cache, seqfeed.local(folder / "job.toml", cache=cache) as loader:
        next(iter(loader))
        position, _ = from_state(loader.state_dict())
        plan = WindowPlan.unpack(position.plan)
        offset, slots = 10**9, tuple(Slot(unit, int(depth * blocks)) for unit in range(INTERLEAVE))
        begun = max(int(depth * len(os.listdir(folder / "data"))), INTERLEAVE)
        cycle = CycleStart(offset, units_begun=begun, slots=slots)
        there = {"end_cycles": {"web": cycle}, "end_offsets": [offset], "next_window_at": offset}
        loader.load_state_dict(to_state(Position(0, plan.model_copy(update=there).pack(), 0, 0), 0))
        for _ in range(400):  # This is within the second window, which need not start a cycle.
            next(iter(loader))
        (folder / "state.json").write_text(json.dumps(loader.state_dict()))


@contextmanager
def _slow_relay(port: int) -> Iterator[tuple[int, Counter[str]]]:
    """Give a port that passes each request on late, and a count of the bytes that came back."""
    seen = Counter[str]()

    class Handler(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            with socket.create_connection(("127.0.0.1", port)) as server, suppress(OSError):
                while ready := select.select([self.request, server], [], [], 30)[0]:
                    if not (content := ready[0].recv(1 << 20)):
                        return
                    if ready[0] is self.request:
                        time.sleep(DELAY_S)
                        server.sendall(content)
                    else:
                        seen["bytes"] += len(content)
                        self.request.sendall(content)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as relay:
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        yield relay.server_address[1], seen
        relay.shutdown()


def _print(title: str, found: Mapping[str, list[float]], form: str, base: str) -> None:
    rows = {
        name: f"{spread(own, form)}, or {spread(ratios(own, found[base]), '.2f')} times"
        for name, own in found.items()
    }
    print_table(f"{title}, and the ratio to: {base}", rows)


def main() -> None:
    works = ["start", "resume", "rate", "s3"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("documents", type=Path)
    parser.add_argument("model", type=Path)
    parser.add_argument("--only", nargs="+", choices=works, default=works)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--venv", type=Path)
    options = parser.parse_args()
    if peers := options.venv and Peers(options.venv):
        print(peers.install(["datasets", "zephon"]))
    with scratch_folder() as folder:
        bench = Bench(Shards(folder, options.documents, options.model), peers, options.rounds)
        for work in options.only:
            getattr(bench, work)()


if __name__ == "__main__":
    main()
