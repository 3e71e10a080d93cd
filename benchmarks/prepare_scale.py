"""Prepares one gzip TSV, and one ten times as large: time should grow tenfold, and memory not.

python benchmarks/prepare_scale.py CORPORA [--pairs 1000000]
"""

import psutil

from corpus import Corpora, corpora_parser
from harness import prepare, print_table, private_bytes, ratios, sampling, scratch_folder

FACTOR = 10
SAMPLE_EVERY_S = 0.1


def children_bytes() -> int:
    return sum(private_bytes(child.pid) for child in psutil.Process().children())


def measure(corpora: Corpora, pairs: int, workers: int) -> tuple[float, float]:
    """Return the seconds that preparing takes, and the peak of its private memory in MB."""
    with scratch_folder() as folder:
        job = corpora.write_text(folder, pairs)
        with sampling(children_bytes, SAMPLE_EVERY_S) as samples:
            wall_s, told = prepare(job, folder / "cache", workers)
    if f" {pairs:,} examples" not in told:
        raise SystemExit(f"not all {pairs:,} pairs were prepared:\n{told}")
    return wall_s, max(samples) / 1e6


def main() -> None:
    parser = corpora_parser(__doc__)
    parser.add_argument("--pairs", type=int, default=1_000_000, help="in the smaller file")
    parser.add_argument("--workers", type=int, default=2)
    options = parser.parse_args()
    corpora, rows, costs = Corpora(options.corpora), {}, []
    for pairs in (options.pairs, FACTOR * options.pairs):
        wall_s, peak_mb = measure(corpora, pairs, options.workers)
        rows[f"{pairs:,} pairs"] = f"{wall_s:.1f} s, {peak_mb:,.0f} MB"
        costs.append((wall_s, peak_mb))
    slower, larger = ratios(costs[1], costs[0])
    rows["larger / smaller"] = f"{slower:.1f}x the time, {larger:.2f}x the memory"
    print_table(f"Prepare with {options.workers} workers: time, and peak private memory", rows)


if __name__ == "__main__":
    main()
