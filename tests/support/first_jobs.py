"""Runs `seqfeed init` in this process, and reads what its job gives."""

import tomllib
from pathlib import Path
from typing import NamedTuple

import numpy as np
from typer.testing import CliRunner

from seqfeed_service.cli.main import app
from support.jobs import read_epoch, rows

_NUMBERS = {
    "en": ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"],
    "de": ["null", "eins", "zwei", "drei", "vier", "fünf", "sechs", "sieben", "acht", "neun"],
}


def sentences(language, count=40, seed=0):
    """Those of the two languages are parallel if they have the same seed."""
    rng = np.random.default_rng(seed)
    digits = [rng.integers(0, 10, size) for size in rng.integers(3, 14, count)]
    return [" ".join(_NUMBERS[language][n] for n in own) + "." for own in digits]


def write_lines(path, lines, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("".join(f"{line}\n" for line in lines), **options)
    return str(path)


class FirstJob(NamedTuple):
    path: Path
    printed: str

    @property
    def keys(self):
        return tomllib.loads(self.path.read_text())

    @property
    def told(self):
        """What was printed, as one line."""
        return " ".join(self.printed.split())

    @property
    def source(self):
        (source,) = self.keys["sources"].values()
        return source

    def rows(self, field):
        return rows(read_epoch(self.path), field)

    def texts(self, field):
        """The rows of a field that is tokenized as bytes, in stored order."""
        return [bytes(row[:-1]).decode() for row in self.rows(field)]

    def documents(self, end=258):
        """The documents in all packed rows, without their ends, sorted."""
        with_order = self.path.with_name("stored.toml")
        with_order.write_text(f'order = "stored"\n{self.path.read_text()}')
        ids = np.concatenate(
            [b["input_ids"][b.mask("input_ids")] for b in read_epoch(with_order)]
        ).tolist()
        stops = [at for at, id_ in enumerate(ids) if id_ == end]
        return sorted(ids[a + 1 : b] for a, b in zip([-1, *stops], stops, strict=False))


def init(*arguments, out="job.toml"):
    command = ["init", *map(str, arguments), "--out", str(out)]
    result = CliRunner().invoke(app, command, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return FirstJob(Path(out).absolute(), result.stdout)
