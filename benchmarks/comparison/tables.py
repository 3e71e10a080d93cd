"""A work's figures as Markdown: medians, with the least and the most in brackets."""

import statistics
from collections.abc import Sequence

from comparison.results import Entry, Result
from harness import ratios, spread


def as_markdown(result: Result) -> str:
    blocks = [f"### {result.title}"]
    if result.measured:
        blocks.append(_figures(result))
    ours = [entry for entry in result.measured if entry.ours]
    others = [entry for entry in result.measured if not entry.ours]
    if ours and others:
        blocks.append(_ratios(ours, others))
    if versions := {k: v for entry in result.measured for k, v in entry.versions.items()}:
        blocks.append(f"With {', '.join(f'{k} {v}' for k, v in versions.items())}.")
    blocks += [f"{e.label} would not run: {e.failure}" for e in result.entries if e.failure]
    return "\n\n".join(blocks) + "\n"


def rate_scale(result: Result) -> tuple[int, str]:
    """Return what to divide the rates by, and their name then."""
    if max(statistics.median(entry.rates) for entry in result.measured) < 100_000:
        return 1, f"{result.unit.capitalize()}/s"
    return 1000, f"Thousand {result.unit}/s"


def _figures(result: Result) -> str:
    divisor, rate = rate_scale(result)
    cpu = f"Trainer's CPU, s per {result.cpu_per:,} {result.unit}"
    rows = [
        [
            entry.label,
            str(entry.workers),
            _spread([each / divisor for each in entry.rates]),
            _spread([each * result.cpu_per for each in entry.per("cpu_s", "units")]),
            _spread([each["peak_bytes"] / 1e6 for each in entry.rounds]),
            _padding(entry),
            _spread([each["first_s"] for each in entry.rounds]),
        ]
        for entry in result.measured
    ]
    return _table(["", "Workers", rate, cpu, "Peak memory, MB", "Padding", "First batch, s"], rows)


def _ratios(ours: Sequence[Entry], others: Sequence[Entry]) -> str:
    head, rows = ["Ratio to"], [[other.label] for other in others]
    for own in ours:
        head += [f"{own.label}: rate", "Trainer's CPU"]
        for row, other in zip(rows, others, strict=True):
            row.append(_spread(ratios(own.rates, other.rates)))
            row.append(_spread(ratios(own.per("cpu_s", "units"), other.per("cpu_s", "units"))))
    return _table(head, rows)


def _padding(entry: Entry) -> str:
    padded = entry.tally.get("padded")
    return f"{1 - entry.tally['real'] / padded:.2%}" if padded else ""


def _spread(values: Sequence[float]) -> str:
    middle = statistics.median(values)
    return spread(values, f",.{sum(middle < limit for limit in (100, 10, 0.1))}f")


def _table(head: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(cells)} |" for cells in (head, *rows)]
    return "\n".join([lines[0], "|---" * len(head) + "|", *lines[1:]])
