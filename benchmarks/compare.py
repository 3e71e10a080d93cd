"""seqfeed beside other data loaders: the same work, on the same data and cores.

python benchmarks/compare.py --corpora CORPORA [--documents DOCUMENTS] [--clips CLIPS]
"""

import argparse
import os
import signal
from dataclasses import replace
from pathlib import Path

from comparison import WORKS, load_work
from comparison.peers import Peers, Unfit
from comparison.results import save
from comparison.rounds import run_work
from comparison.tables import as_markdown
from harness import scratch_folder

ROOT = Path(__file__).resolve().parents[1]
INPUTS = {
    "corpora": "a folder of NAME.en.gz and NAME.de.gz, with one SentencePiece *.model",
    "documents": 'JSONL with a "text" in each line, which may be compressed',
    "clips": "a folder with .wav files, at any depth",
}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    for name, meaning in INPUTS.items():
        default = os.environ.get(name.upper()) or None
        add(f"--{name}", type=Path, default=default, help=f"{meaning} (${name.upper()})")
    add("--only", nargs="+", choices=WORKS, default=WORKS, metavar="WORK", help=", ".join(WORKS))
    add("--contenders", nargs="+", metavar="NAME", help="only these, such as: seqfeed loop")
    add("--rounds", type=int, default=5)
    add("--scale", type=float, default=1, help="times the size of the data, for quick tries")
    add("--peer-workers", type=int, nargs="+", help="each peer with these counts, to find its best")
    venv = os.environ.get("PEERS_VENV") or ROOT / ".venv-peers"
    add("--venv", type=Path, default=venv, help="where the peers are installed ($PEERS_VENV)")
    add("--peers-in", type=Path, help="run the peers in this Python, from this folder of packages")
    add("--json", type=Path, default=ROOT / "build/comparison.json", help="for the raw figures")
    add("--chart", type=Path, help="draw an SVG there")
    options = parser.parse_args()
    if options.rounds < 1 or options.scale <= 0:
        parser.error("--rounds and --scale must be above 0")
    return options


def main() -> None:
    options, results = parse_options(), []
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that it clears up.
    peers = Peers(options.venv, options.peers_in)
    for name in options.only:
        work = load_work(name)
        contenders = [
            replace(each, workers=workers)
            for each in work.contenders
            if each.name in (options.contenders or [each.name])
            for workers in (each.packages and options.peer_workers) or [each.workers]
        ]
        if (given := getattr(options, work.input)) is None:
            print(f"Skipped `{name}`: it needs --{work.input} or ${work.input.upper()}.\n")
        elif not contenders:
            print(f"Skipped `{name}`: it has none of those contenders.\n")
        else:
            with scratch_folder() as folder:
                data = work.make(given.absolute(), folder, options.scale)
                results.append(run_work(name, work, contenders, data, peers, options.rounds))
            print(as_markdown(results[-1]), flush=True)
            save(results, options.json)
    if not results:
        raise SystemExit("nothing was measured")
    if any(entry.failure and not entry.peer for each in results for entry in each.entries):
        raise SystemExit("a contender that needs no other library failed: see above")
    if options.chart:
        try:
            peers.draw(options.json, options.chart)
        except Unfit as reason:
            raise SystemExit(f"no chart: {reason}") from None


if __name__ == "__main__":
    main()
