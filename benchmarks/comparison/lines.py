"""Reads the TSV, and tokenizes its lines many at a call."""

import gzip
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from sentencepiece import SentencePieceProcessor

from comparison.windows import Allocate, Window, pad_rows
from comparison.work import CORES
from corpus import FIELDS

MODEL = "spm.model"
TSV = "text.tsv.gz"


def load_model(folder: Path) -> SentencePieceProcessor:
    return SentencePieceProcessor(model_file=str(folder / MODEL))


def read_lines(folder: Path) -> list[str]:
    return gzip.decompress((folder / TSV).read_bytes()).decode().split("\n")[:-1]


def split(lines: Sequence[str]) -> dict[str, list[str]]:
    cells = "\t".join(lines).split("\t")
    return {name: cells[number :: len(FIELDS)] for number, name in enumerate(FIELDS)}


def encode(
    model: SentencePieceProcessor, fields: dict[str, list[str]], threads: int
) -> dict[str, list[np.ndarray]]:
    return {
        name: model.encode(texts, add_eos=True, return_type="numpy", num_threads=threads)
        for name, texts in fields.items()
    }


class Lines:
    """A `Source` that tokenizes each window as it is drawn. A true shuffle needs all the lines."""

    def __init__(self, folder: Path, workers: int, lines: Sequence[str] | None = None) -> None:
        self._lines = read_lines(folder) if lines is None else lines
        self._model = load_model(folder)
        self._threads = max(1, CORES // max(1, workers))

    def __len__(self) -> int:
        return len(self._lines)

    def take(self, ids: np.ndarray) -> list[str]:
        return [self._lines[number] for number in ids.tolist()]

    def pad(self, ids: np.ndarray, allocate: Allocate) -> Window:
        return pad_rows(encode(self._model, split(self.take(ids)), self._threads), allocate)
