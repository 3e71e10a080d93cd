"""What the columns of one source are taken for, and the tokenizer that its fields are given."""

import os
from dataclasses import dataclass, field
from enum import Enum

from seqfeed.errors import JobError
from seqfeed_service.files.remote import is_url
from seqfeed_service.init.draft import Line, Location, Table
from seqfeed_service.init.sample import Column
from seqfeed_service.job.schema import is_tokenizer_file
from seqfeed_service.tokenizers import load_tokenizer


class Kind(Enum):
    PAIRS = "pairs of a source and a target"
    DOCUMENTS = "documents"
    CONVERSATIONS = "conversations"
    PREFERENCES = "preference pairs"
    SPEECH = "speech"
    RECORDS = "records"


@dataclass
class Guess:
    kind: Kind
    fields: dict[str, Table]
    used: list[Column]
    source: Table = field(default_factory=dict)
    assumed: list[str] = field(default_factory=list)  # These are said of the source's `files`.


def column_key(field_name: str, column: Column) -> Table:
    return {} if column.name == field_name else {"column": Line(column.name)}


class TokenizerChoice:
    def __init__(self, name: str | None) -> None:
        """`name` is as a job has it, with an absolute path. Without one, text becomes bytes."""
        if name and is_tokenizer_file(name) and not is_url(name):
            name = f"{name}/tokenizer.json" if os.path.isdir(name) else name
            if not os.path.isfile(name):
                raise JobError(
                    f"--tokenizer: there is no file {name}; name a SentencePiece model, a "
                    "tokenizer.json, a vocabulary, or hf:NAME for a model on the Hugging Face hub"
                )
        self.is_given = bool(name)
        self.loaded = load_tokenizer(name or "bytes")
        self.eos = self.loaded.specials.get("eos")
        value = Location(name) if name and is_tokenizer_file(name) else name or "bytes"
        self.line = Line(value, f"It has {self.loaded.size:,} tokens.")
        if not name:
            self.line = self.line.assuming(
                "No --tokenizer was given, so each byte is a token, and the limits count bytes. "
                "Run init again with your model's tokenizer to get limits that suit it."
            )

    def for_text(self, field_name: str, column: Column) -> Table:
        keys = column_key(field_name, column) | {"tokenizer": self.line}
        if self.eos is None:
            said = "The tokenizer names no eos. If your model has such a token, name it here."
            keys["eos"] = Line(False).assuming(said)
        return keys

    def for_ids(self, field_name: str, column: Column) -> Table:
        """Ids need no tokenizer, but with one they are checked, padded as it pads, and decoded."""
        as_stored = {"tokenizer": self.line, "eos": Line(False, "The ids stay as they are.")}
        return column_key(field_name, column) | (as_stored if self.is_given else {})

    def for_either(self, field_name: str, column: Column) -> Table:
        return (self.for_ids if column.holds == "ids" else self.for_text)(field_name, column)
