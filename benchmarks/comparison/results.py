"""The raw figures of a comparison, and their file."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path


@dataclass
class Entry:
    label: str
    ours: bool
    peer: bool
    workers: int
    versions: dict[str, str] = field(default_factory=dict)
    tally: dict[str, float] = field(default_factory=dict)  # The totals of the untimed check.
    rounds: list[dict[str, float]] = field(default_factory=list)
    failure: str | None = None

    def per(self, numerator: str, denominator: str) -> list[float]:
        return [each[numerator] / each[denominator] for each in self.rounds]

    @property
    def rates(self) -> list[float]:
        return self.per("units", "wall_s")


@dataclass
class Result:
    work: str
    title: str
    unit: str
    cpu_per: int
    entries: list[Entry]

    @property
    def measured(self) -> list[Entry]:
        return [entry for entry in self.entries if not entry.failure]


def save(results: Sequence[Result], path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps([asdict(each) for each in results], indent=1))


def load(path: Path) -> list[Result]:
    return [
        Result(**each | {"entries": [Entry(**entry) for entry in each["entries"]]})
        for each in json.loads(path.read_text())
    ]
