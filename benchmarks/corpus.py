"""Makes benchmark data of any size by drawing pairs from small real corpora."""

import argparse
import gzip
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import sentencepiece

FIELDS = ("src", "trg")
MAX_TOKENS = 4096


class Corpora:
    """A folder of line-parallel NAME.en.gz and NAME.de.gz, with one SentencePiece *.model."""

    def __init__(self, folder: Path) -> None:
        models, english = sorted(folder.glob("*.model")), sorted(folder.glob("*.en.gz"))
        if not (models and english):
            raise SystemExit(f"{folder} needs NAME.en.gz, NAME.de.gz and a SentencePiece *.model")
        self.model = models[0].absolute()
        german = [path.with_name(path.name.replace(".en.", ".de.")) for path in english]
        self.texts = [
            [line for path in side for line in _lines(path)] for side in (english, german)
        ]

    def write_ids(self, folder: Path, pairs: int, shards: int) -> Path:
        """Write Parquet shards of token ids with eos, and return a job file for them."""
        model = sentencepiece.SentencePieceProcessor(model_file=str(self.model))
        columns = [
            pa.array(model.encode(t, add_eos=True), pa.list_(pa.int32())) for t in self.texts
        ]
        table = pa.table(columns, names=FIELDS)
        (folder / "ids").mkdir(parents=True)
        for shard in range(shards):
            drawn = table.take(self._draw(pairs // shards, seed=shard))
            pq.write_table(drawn, folder / f"ids/part{shard}.parquet")
        return _write_job(folder / "ids.toml", 'files = "ids"', fields="")

    def write_text(self, folder: Path, pairs: int) -> Path:
        """Write one gzip TSV of drawn pairs, and return a job file for it."""
        lines = list(map("\t".join, zip(*self.texts, strict=True)))
        return self.write_lines(folder, map(lines.__getitem__, self._draw(pairs, seed=0)))

    def write_lines(self, folder: Path, lines: Iterable[str]) -> Path:
        folder.mkdir(parents=True, exist_ok=True)
        with gzip.open(folder / "text.tsv.gz", "wt", compresslevel=1, encoding="utf-8") as file:
            file.writelines(f"{line}\n" for line in lines)
        fields = "".join(f'[fields.{name}]\ntokenizer = "{self.model}"\n' for name in FIELDS)
        source = 'files = "text.tsv.gz"\ncolumns = ["src", "trg"]'
        return _write_job(folder / "text.toml", source, fields)

    def _draw(self, count: int, seed: int) -> np.ndarray:
        return np.random.default_rng(seed).integers(len(self.texts[0]), size=count)


def corpora_parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("corpora", type=Path, help=Corpora.__doc__)
    return parser


def _lines(path: Path) -> list[str]:
    text = gzip.decompress(path.read_bytes()).decode().replace("\r\n", "\n").replace("\t", " ")
    return text.removesuffix("\n").split("\n")


def _write_job(path: Path, source: str, fields: str) -> Path:
    path.write_text(f"{fields}[sources.pairs]\n{source}\n[batch]\nmax_tokens = {MAX_TOKENS}\n")
    return path
