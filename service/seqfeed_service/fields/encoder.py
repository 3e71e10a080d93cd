"""Makes one field of one source: tokenizes or parses, and adds the special tokens."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from seqfeed.batch import IGNORED
from seqfeed.errors import JobError
from seqfeed_service.columns.column import Column
from seqfeed_service.columns.ragged import Ragged
from seqfeed_service.columns.types import Unfit
from seqfeed_service.columns.values import (
    as_arrow,
    as_column,
    as_text,
    is_bytes,
    is_text,
    parse_lists,
    parse_numbers,
    parse_pairs,
    whole_numbers,
)
from seqfeed_service.fields.lazy import LazyField
from seqfeed_service.formats.records import Values, as_list
from seqfeed_service.job.built_ins import lazy_type
from seqfeed_service.job.chat import LOSS_MASK, PLAIN
from seqfeed_service.job.schema import as_listed
from seqfeed_service.job.source_config import SourceConfig
from seqfeed_service.tokenizers import load_tokenizer
from seqfeed_service.tokenizers.base import Tokenizer
from seqfeed_service.tokenizers.word_spans import WordSpans
from seqfeed_service.util.arrays import Array, Ints, narrowed
from seqfeed_service.util.hashing import uniform

if TYPE_CHECKING:
    from seqfeed_service.chat.renderer import Renderer


class FieldEncoder:
    def __init__(self, config: SourceConfig, name: str, *, has_documents: bool = True) -> None:
        """Without `has_documents`, examples are runs of ids that end anywhere, and get no eos."""
        self.name = name
        self.field = field = config.fields.get(name) or config.field(name)
        self.lazy: LazyField | None = None
        if lazy := lazy_type(field.type):
            self.lazy = lazy(config, name)
        self.column = field.column or name
        self.tokenizer: Tokenizer | None = None
        if field.tokenizer:
            self.tokenizer = load_tokenizer(field.tokenizer, field.vocabulary)
        self.renderer: Renderer | None = None
        if self.tokenizer and field.chat:
            from seqfeed_service.chat import renderer  # Other jobs need not import Jinja.

            self.renderer = renderer.Renderer(name, field, self.tokenizer)
        is_templated = field.chat and field.template != PLAIN  # A template writes its own eos.
        usual_eos = bool(field.tokenizer and has_documents and not is_templated)
        eos = usual_eos if field.eos is None else field.eos
        self.front = self._special("bos", field.bos) + self.ids("prefix", field.prefix)
        self.back = self._special("eos", eos)
        if field.sampling or field.dropout:
            try:  # Refuse now, not in the first window.
                self.sampled(pa.array(["a"], pa.large_string()), np.zeros(1, np.uint64))
            except JobError as refusal:
                raise JobError(f"field {name!r}: {refusal}") from None

    @property
    def columns(self) -> list[str]:
        """The columns that the field is made from."""
        if self.name.endswith(LOSS_MASK):
            return []
        return self.renderer.columns if self.renderer else [self.column]

    @cached_property
    def pad(self) -> float:
        pad = self.field.pad
        if pad is None:
            return self.tokenizer.specials.get("pad", 0) if self.tokenizer else 0
        return pad if isinstance(pad, float) else self._special("pad", pad)[0]

    @property
    def special_fill(self) -> float:
        """The value that a follower of whole numbers gets at its leader's added special tokens."""
        return IGNORED if self.field.pad is None and is_label_name(self.name) else self.pad

    def recipe(self) -> list[object]:
        """Return the settings that decide what `encode` gives, apart from `cache_recipe`."""
        field, tokenizer = self.field, self.tokenizer and self.tokenizer.fingerprint
        parsed_as = None if tokenizer else field.dtype
        fill = self.pad if field.follows else None
        alignment = [field.follows, field.stride, field.max_mismatch, fill]
        tokens = [tokenizer, self.front, self.back, field.online]
        kind, more = self.lazy.recipe() if self.lazy else (field.type, [])
        more = self.renderer.recipe if self.renderer else more
        more = [*more, *["words"] * (field.unit == "words"), *["optional"] * field.optional]
        # Saved states hold a fingerprint of this list, so for a given job it may never change.
        return [self.name, self.column, kind, parsed_as, tokens, alignment, *more]

    def cache_recipe(self) -> list[object]:
        """Return the settings that also decide what `encode` gives, but are not in saved states."""
        return [self.special_fill, self.tokenizer and self.tokenizer.options]

    def ids(self, key: str, tokens: object) -> list[int]:
        """Return the ids of a token, an id, or a list of them, that the job gives under `key`."""
        ids: list[Any] = []
        for token in as_listed(tokens):
            if not isinstance(token, str):
                ids.append(token)
            elif self.tokenizer is None:
                raise JobError(f"field {self.name!r}: {key} is a token, but there is no tokenizer")
            elif (id_ := self.tokenizer.token_id(token)) is not None:
                ids.append(id_)
            elif self.field.tokenizer == "bytes":
                ids += token.encode()
            else:
                raise JobError(
                    f"field {self.name!r}: {key} is {token!r}, which is not one token of "
                    f"{self._ids_from}; give a token that it has, an id, or a list of them"
                )
        return ids

    def encode(self, values: Values) -> Column:
        """Make the field from a column of the data, with its special tokens."""
        column = self.convert(values)
        if not (self.front or self.back):
            return column
        if not isinstance(column, Ragged) or column.item_shape:
            raise Unfit("it is no list of tokens, so bos, eos and prefix cannot be added")
        return column.framed(self.front, self.back)

    def sampled(self, texts: pa.Array, seeds: Array) -> Ragged:
        """Do as `encode`, but split each text at random, as `sampling` or `dropout` asks."""
        assert self.tokenizer
        return self._split(self.tokenizer, texts, seeds).framed(self.front, self.back)

    def word_spans(
        self, texts: pa.Array, tokens: Ragged, words: Ints, seeds: Array | None
    ) -> WordSpans:
        """Return the words of all but the special tokens that this field made of `texts`."""
        assert self.tokenizer
        if (splitter := self.tokenizer.splitter) is not self.tokenizer:
            return splitter.word_spans(texts, self._split(splitter, texts, seeds), words)
        counts = tokens.lengths - len(self.front) - len(self.back)
        return splitter.word_spans(texts, tokens.slices(len(self.front), counts), words)

    def _split(self, tokenizer: Tokenizer, texts: pa.Array, seeds: Array | None) -> Ragged:
        field = self.field
        if seeds is None:
            return tokenizer.encode_all(texts)
        if not field.sampling:
            return tokenizer.encode_with_dropout(texts, field.dropout, seeds)
        if field.sampling_nbest < 0:
            return tokenizer.sample_all(texts, field.sampling, seeds)
        rows = [
            tokenizer.sample(text, field.sampling, draw, field.sampling_nbest)
            for text, draw in zip(texts.to_pylist(), uniform(seeds).tolist(), strict=True)
        ]
        return Ragged.of(narrowed(np.concatenate(rows)), np.array(list(map(len, rows))))

    def convert(self, values: Values) -> Column:
        """Make the field from a column of the data, without its special tokens."""
        field = self.field
        values = _without_nulls(values) if field.optional else values
        holds_lists = isinstance(values, list) and isinstance(values[0], list | tuple | np.ndarray)
        array = values if holds_lists else as_arrow(values)
        if not holds_lists and (is_text(array) or is_bytes(array)):
            if self.tokenizer:
                return self.tokenizer.encode_all(as_text(array))
            if field.type or field.follows or field.dtype:
                return self._parse(as_text(array))
        column = as_column(array)
        wants_whole = field.type in ("ints", "word_alignment") or "int" in (field.dtype or "")
        if (wants_whole or self.tokenizer) and column.dtype.kind == "f":
            column = _whole(column)
        if self.tokenizer and not (isinstance(column, Ragged) and column.dtype.kind in "iu"):
            raise Unfit("it holds neither text nor a list of ids")
        return self.typed(column) if field.type else column

    @property
    def _ids_from(self) -> str | None:
        return self.field.vocabulary or self.field.tokenizer

    def _parse(self, text: pa.Array) -> Column:
        field = self.field
        if self.lazy:
            raise Unfit("it holds text, where samples are needed; give paths in [[prepare]]")
        if field.type == "word_alignment":
            return parse_pairs(text)
        if field.type is None and not field.follows:
            return parse_numbers(text, np.dtype(field.dtype))
        if field.type is None:
            raise Unfit('it holds text; set type = "ints" or "floats" to read numbers from it')
        floats = np.dtype("float64" if field.dtype == "float64" else "float32")
        return parse_lists(text, floats if field.type == "floats" else np.dtype(np.int64))

    def typed(self, column: Column) -> Ragged:
        """Return a column as the kind of sequence that the field's `type` names."""
        if not isinstance(column, Ragged):
            column = Ragged.of(column, np.ones(len(column), np.int64))
        if self.field.type == "floats":
            return column if column.dtype.kind == "f" else column.astype(np.dtype(np.float32))
        if self.field.type == "word_alignment" and column.item_shape != (2,):
            if column.lengths.any():
                raise Unfit("it is not a list of pairs")
            return Ragged.of(np.zeros((0, 2), np.uint16), column.lengths)
        return column

    def _special(self, kind: str, value: bool | int | str) -> list[int]:
        if value is False:
            return []
        if value is not True:
            if len(ids := self.ids(kind, value)) > 1:
                raise JobError(f"field {self.name!r}: {kind} must be one token, not {value!r}")
            return ids
        if self.tokenizer and kind in self.tokenizer.specials:
            return [self.tokenizer.specials[kind]]
        lacking = f"{self._ids_from} names no" if self.tokenizer else "no tokenizer gives its"
        otherwise = "" if kind == "pad" else ", or to false"
        raise JobError(
            f"field {self.name!r}: {lacking} {kind} token; "
            f"set {kind} to a token or an id{otherwise}"
        )


def is_label_name(name: str) -> bool:
    """Hugging Face's models and collators know labels by this word in their name."""
    return "label" in name.lower()


def _without_nulls(values: Values) -> Values:
    """Make an empty alignment of each one that is lacking."""
    if not isinstance(values, list) and not values.null_count:
        return values
    listed = as_list(values)
    empty = [] if any(isinstance(each, list | tuple | np.ndarray) for each in listed) else ""
    return [empty if each is None else each for each in listed]


def _whole(column: Column) -> Column:
    if isinstance(column, Ragged):
        return Ragged.of(narrowed(whole_numbers(column.flat())), column.lengths)
    return whole_numbers(column)
