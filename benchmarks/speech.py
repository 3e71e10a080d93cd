"""Hours of speech: the time to prepare them, the time to the first batch, and the service's memory.

python benchmarks/speech.py CLIPS
"""

import argparse
import time
from functools import partial
from pathlib import Path

import seqfeed
from comparison.speech import write_corpus
from harness import daemon, prepare, print_table, sampling, scratch_folder, tree_bytes

SAMPLE_S = 0.05


def stream_once(job: Path, cache: Path, utterances: int, step_s: float) -> dict[str, str]:
    """Start the service on a prepared cache, and read one epoch."""
    began_s = time.perf_counter()
    with (
        daemon(job, cache) as (address, pid),
        sampling(partial(tree_bytes, pid), SAMPLE_S) as samples,
        seqfeed.connect(address) as loader,
    ):
        rows = next(iter(loader)).size
        first_s = time.perf_counter() - began_s
        for batch in loader:
            rows += batch.size
            time.sleep(step_s)
    assert rows == utterances
    return {
        "launch to first batch, s": f"{first_s:.2f}",
        "the service's peak, MB": f"{max(samples) / 1e6:.0f}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clips", type=Path, help="a folder with .wav files, at any depth")
    parser.add_argument("--hours", type=float, default=10)
    parser.add_argument("--codec", choices=["wav", "flac"], default="wav")
    args = parser.parse_args()
    with scratch_folder() as folder:
        utterances = len(write_corpus(args.clips, folder, args.hours, args.codec))
        raw, features, cache = folder / "waveforms.toml", folder / "fbank.toml", folder / "cache"
        prepare_s, _ = prepare(raw, cache)
        results = {"prepare, s": f"{prepare_s:.1f}"}
        # A trainer that is slower than the service fills every buffer.
        for label, job, step_s in (("waveforms, slow trainer", raw, 0.04), ("fbank", features, 0)):
            found = stream_once(job, cache, utterances, step_s)
            results |= {f"{label}: {what}": value for what, value in found.items()}
    print_table(f"{args.hours:g} hours in {utterances:,} {args.codec} files, two workers", results)


if __name__ == "__main__":
    main()
