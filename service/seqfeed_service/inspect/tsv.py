"""`seqfeed cat`: the stream's rows as TSV.

A word alignment counts the tokens that its line shows, since a reader of the line gets no others.
So its pairs move up past each special token that is not written, and those that link one go.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqfeed.batch import Batch
from seqfeed.errors import Error
from seqfeed_service.columns.ragged import Ragged
from seqfeed_service.fields.encoder import FieldEncoder
from seqfeed_service.fields.source_fields import SourceFields
from seqfeed_service.inspect.cells import JobFields, decoded, is_tokens, numbers
from seqfeed_service.inspect.output import one_line
from seqfeed_service.job.schema import RAW, as_listed
from seqfeed_service.job.source_config import raw_text_of
from seqfeed_service.tokenizers.base import Tokenizer
from seqfeed_service.util.arrays import Ints, Mask, counts_before, groups, offsets_of, ranges
from seqfeed_service.util.messages import hint

Style = Literal["decoded", "raw", "pieces", "ids"]  # It says how tokenized fields are written.
_ESCAPED = str.maketrans({"\t": "\\t", "\n": "\\n", "\r": "\\r"})
_SPACED = str.maketrans("\t\n\r", "   ")


class TsvWriter:
    def __init__(
        self, job: JobFields, names: Sequence[str], style: Style, *, terminal: bool
    ) -> None:
        """Write these fields, or those of the first batch if `names` is empty."""
        self._job = job
        self._names = list(names)
        self._style = style
        self._is_terminal = terminal
        # Sources whose fields are alike are written together.
        firsts: dict[str, int] = {}
        self._sources = list(job.by_source.values())
        self._kinds = {
            each.config.name: firsts.setdefault(_description(each), number)
            for number, each in enumerate(self._sources)
        }

    def header(self, batch: Batch) -> str:
        return "\t".join(self._escaped(self._names_in(batch))) + "\n"

    def lines(self, batch: Batch) -> str:
        """Return a line for each row that holds an example."""
        real, names = np.flatnonzero(batch.ids >= 0), self._names_in(batch)
        lines = np.full(batch.size + 1, "", object)
        for fields, rows in self._by_kind(batch, real):
            columns = [self._escaped(self._column(batch, fields, name, rows)) for name in names]
            lines[rows] = list(map("\t".join, zip(*columns, strict=True)))
        return "\n".join(lines[np.append(real, -1)].tolist())

    def _names_in(self, batch: Batch) -> list[str]:
        known = [name for name in batch if not raw_text_of(name)]
        self._names = self._names or known
        if lacking := [name for name in self._names if name not in known]:
            raise Error(f"the batches have no field {lacking[0]!r}; {hint(lacking[0], known)}")
        return self._names

    def _by_kind(self, batch: Batch, rows: Ints) -> Iterator[tuple[SourceFields, Ints]]:
        kinds = np.zeros(len(rows), np.int64)
        if any(self._kinds.values()):
            kinds[:] = [self._kinds[batch.sources[row] or ""] for row in rows.tolist()]
        return ((self._sources[kind], rows[own]) for kind, own in groups(kinds))

    def _escaped(self, cells: list[str]) -> list[str]:
        """Off a terminal, touch only what would end a cell or a line: the rest is a trainer's."""
        if self._is_terminal:
            return list(map(one_line, cells))
        if not any(map("".join(cells).__contains__, "\t\n\r")):
            return cells
        # An escape would join two words that an alignment counts apart.
        is_aligned = any(n in self._names for s in self._sources for n in s.config.alignments)
        return [cell.translate(_SPACED if is_aligned else _ESCAPED) for cell in cells]

    def _column(self, batch: Batch, fields: SourceFields, name: str, rows: Ints) -> list[str]:
        encoder = self._job.encoder(fields.config.name, name)
        if name in fields.config.alignments and self._job.is_padded(batch, name):
            return self._alignments(batch, fields, _unpadded(batch, name, rows), rows)
        if encoder.tokenizer and self._style == "pieces":
            tokens = self._tokens(batch, name, rows)
            tokens = tokens.only(self._is_shown(fields, encoder, tokens))
            return _joined(_pieces(encoder.tokenizer), tokens.flat(), tokens.lengths, " ")
        is_raw = bool(encoder.tokenizer) and self._style == "raw"
        values = self._job.cells(batch, name + RAW * is_raw)
        if values is None:
            raise Error(f"field {name!r} is not one value a row; name the others with --field")
        cells = values if len(rows) == len(values) else [values[row] for row in rows.tolist()]
        if set(map(type, cells)) != {str}:
            if is_raw and any(isinstance(cell, np.ndarray) for cell in cells):
                raise Error(f"field {name!r} is stored as ids, so it has no raw text; use --pieces")
            cells = [self._cell(cell, encoder) for cell in cells]
        if is_raw and (prefix := as_listed(encoder.field.prefix)):
            return [" ".join([*map(str, prefix), cell]) for cell in cells]
        return cells

    def _cell(self, value: Any, encoder: FieldEncoder) -> str:
        if is_tokens(value, encoder) and self._style != "ids":
            return decoded(value, encoder)[1]
        if isinstance(value, np.ndarray):
            return numbers(value, encoder)
        try:
            return value.decode() if isinstance(value, bytes) else str(value)
        except UnicodeDecodeError:
            advice = "name the others with --field"
            raise Error(f"field {encoder.name!r} holds bytes that are not text; {advice}") from None

    def _tokens(self, batch: Batch, name: str, rows: Ints) -> Ragged:
        if not (self._job.is_padded(batch, name) and batch[name].dtype.kind in "iu"):
            raise Error(f"the batches do not hold the tokens of field {name!r}; try --ids")
        return _unpadded(batch, name, rows)

    def _alignments(
        self, batch: Batch, fields: SourceFields, pairs: Ragged, rows: Ints
    ) -> list[str]:
        items, is_kept = pairs.flat().reshape(-1, 2), np.ones(pairs.lengths.sum(), bool)
        for side, name in enumerate(fields.config.linked):
            encoder = fields.encoder(name)
            if self._style == "ids" or not encoder.tokenizer:
                continue
            if name not in batch:
                items[:, side] -= len(encoder.front)
                continue
            tokens = self._tokens(batch, name, rows)
            is_shown = self._is_shown(fields, encoder, tokens)
            places = items[:, side] + offsets_of(tokens.lengths)[:-1].repeat(pairs.lengths)
            items[:, side] = counts_before(is_shown, tokens.lengths)[places]
            is_kept &= is_shown[places]
        written = [name for name in self._names if name in fields.config.linked]
        if written == fields.config.linked[::-1]:
            items = items[:, ::-1]  # A reader takes the first column for the source.
        kept = Ragged.of(items, pairs.lengths).only(is_kept)
        # A table has the text of each number as a pair's first half, and then as its second.
        size = 1 << int(items.max(initial=0)).bit_length()
        halves = (kept.flat() + np.array([0, size])).reshape(-1)
        return [line[1:] for line in _joined(_halves(size), halves, 2 * kept.lengths, "")]

    def _is_shown(self, fields: SourceFields, encoder: FieldEncoder, tokens: Ragged) -> Mask:
        """Tell for each token of all rows whether its line shows it."""
        assert encoder.tokenizer
        ids, lengths, decode = tokens.flat(), tokens.lengths, encoder.tokenizer.decode
        places = ranges(0, lengths)
        bos = encoder.front[: encoder.field.bos is not False]
        is_hidden = (places == 0) & np.isin(ids, bos)
        is_hidden |= (places == lengths.repeat(lengths) - 1) & np.isin(ids, encoder.back)
        concat, unwritten = fields.config.concat, bos + encoder.back
        if self._style == "decoded":
            rule = concat and concat.fields.get(encoder.name)
            added = encoder.front + encoder.back + encoder.ids("separator", rule and rule.separator)
            unwritten = [id_ for id_ in added if not decode([id_])]
        if self._style != "pieces":  # Within a row, only a joined one has special tokens.
            is_hidden |= np.isin(ids, unwritten) & (bool(concat) | (places < len(encoder.front)))
        is_shown: Mask = ~is_hidden
        return is_shown


def _description(fields: SourceFields) -> str:
    """Describe all that decides how a source's rows are written."""
    tokens = [
        (each.tokenizer, each.front, each.back, each.field) for each in fields.encoders.values()
    ]
    return repr([tokens, bool(fields.config.concat), fields.config.collate])


def _unpadded(batch: Batch, name: str, rows: Ints) -> Ragged:
    padded, lengths = batch[name][rows], batch.lengths[name][rows]
    return Ragged.of(padded[np.arange(padded.shape[1]) < lengths[:, None]], lengths)


def _joined(table: pa.Array, numbers: Ints, lengths: Ints, separator: str) -> list[str]:
    """Return, for each row, the table's texts at its numbers, joined."""
    try:
        rows = pa.LargeListArray.from_arrays(offsets_of(lengths), table.take(numbers))
    except pa.ArrowIndexError:
        raise Error("a row has an id that its tokenizer has no piece for; use --ids") from None
    return list(pc.binary_join(rows, separator).to_numpy(zero_copy_only=False).tolist())


@cache
def _pieces(tokenizer: Tokenizer) -> pa.Array:
    """A reader splits the line at white space, so a piece shows its own as SentencePiece does."""
    return pc.replace_substring_regex(pa.array(tokenizer.pieces()), r"\s", "\u2581")


@cache
def _halves(size: int) -> pa.Array:
    return pa.array([f" {number}-" for number in range(size)] + list(map(str, range(size))))
