"""Lazy fields in a window: each visit's length is known at once, and its items when fetched.

A visit may be rescaled, as when speech is played faster. The fields that follow the lazy one are
then rescaled with it, so that they stay aligned.
"""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from math import lcm

import numpy as np

from seqfeed_service.batching.prepared_job import PreparedJob
from seqfeed_service.batching.rows import Rows, Slices, SlicingFetch
from seqfeed_service.columns.column import Columns
from seqfeed_service.columns.ragged import Ragged
from seqfeed_service.fields.alignment import sequence
from seqfeed_service.fields.lazy import DecodeRequest, Reference
from seqfeed_service.fields.limits import cropped_lengths
from seqfeed_service.job.source_config import SourceConfig
from seqfeed_service.prepare.gather import Index
from seqfeed_service.util.arrays import LENGTH_MAX, Ints, Mask, groups, offsets_of, ranges


def decoded(prepared: PreparedJob, rows: Rows, index: Index, kept: Ints) -> Rows:
    """Take one source's rows as the cache gives them, and put items in place of references."""
    fetch = _Decoding(prepared, rows, index, kept)
    return replace(rows, lengths=fetch.lengths, fetch=fetch)


class _Decoding(SlicingFetch):
    def __init__(self, prepared: PreparedJob, rows: Rows, index: Index, kept: Ints) -> None:
        self._prepared = prepared
        self._rows = rows
        self._index = index
        self._kept = kept
        self._source = prepared.sources[rows.sources[0]]
        self._config = config = self._source.config
        self._lazy = {n: each for n, each in self._source.fields.lazy.items() if n in rows.lengths}
        # For each rescaled field, the numerator and the denominator of each row's scale.
        self._scales: dict[str, tuple[Ints, Ints]] = {}
        self._uncropped = dict(rows.lengths)
        for name, lazy in self._lazy.items():
            if scales := lazy.scales(rows.passes, rows.ids):
                self._rescale(name, *scales)
        self.lengths = dict(self._uncropped)
        if not config.grouped:  # They are cropped here, so that what goes is not decoded.
            for name, lengths in cropped_lengths(self._source.fields, self._uncropped).items():
                if (config.fields[name].follows or name) in self._lazy:
                    self.lengths[name] = lengths

    def slices(self, wanted: Ints, names: Sequence[str], slices: Slices) -> Columns:
        content = self._rows.fetch(wanted, [name for name in names if name not in self._lazy])
        for name in names:
            if name not in self.lengths:
                continue
            starts, counts = slices.get(name) or (np.zeros_like(wanted), self.lengths[name][wanted])
            if name in self._lazy:
                content[name] = self._decode(name, wanted, starts, counts)
            elif name in self._scales:
                lengths = self._uncropped[name][wanted]
                content[name] = _rescaled(sequence(content, name), lengths, starts, counts)
            elif isinstance(column := content[name], Ragged):
                content[name] = column.slices(starts, counts)
        return {name: content[name] for name in names}

    def _rescale(self, name: str, over: Ints, under: Ints) -> None:
        config, before = self._config, self._rows.lengths[name]
        strides = {n: s for n, s in config.followers(name).items() if n in self._rows.lengths}
        frame = lcm(*strides.values())
        after = np.maximum((2 * (before // frame) * over + under) // (2 * under), 1) * frame
        if strides:  # A whole number of the followers' items must cover the very same content.
            over, under = after, before
        fits, strides = np.ones(len(before), bool), {name: 1, **strides}
        for each, stride in strides.items() if not config.grouped else ():
            fits &= _within_limits(config, each, after // stride)
        for each, stride in strides.items():
            self._uncropped[each] = np.where(fits, after, before) // stride
            self._scales[each] = np.where(fits, over, 1), np.where(fits, under, 1)

    def _decode(self, name: str, wanted: Ints, starts: Ints, counts: Ints) -> Ragged:
        rows, lazy, offsets = self._rows, self._lazy[name], offsets_of(counts)
        items = np.empty((offsets[-1], *lazy.decoded.item_shape), lazy.decoded.dtype)
        distinct = np.unique(wanted)
        references = map(Reference.unpack, np.asarray(rows.fetch(distinct, [name])[name]))
        holders = self._index.holders(self._kept[distinct])
        requests, scales = [], self._scales.get(name)
        for (row, own), reference, files in zip(groups(wanted), references, holders, strict=True):
            scale = Fraction(*(int(each[row]) for each in scales)) if scales else Fraction(1)
            slices = [(int(starts[n]), items[offsets[n] : offsets[n + 1]]) for n in own]
            subject = self._prepared.subject(rows, row)
            holder = files[reference.holder]
            requests.append(DecodeRequest(reference.content, holder, scale, slices, subject))
        lazy.decode(requests)
        return Ragged.of(items, counts)


def _within_limits(config: SourceConfig, name: str, lengths: Ints) -> Mask:
    """Tell which rescaled lengths are allowed. A scale may not drop what the index has kept."""
    field = config.fields[name]
    longest = field.max_length if field.too_long != "crop" else None
    return (lengths >= field.min_length) & (lengths <= (longest or LENGTH_MAX))


def _rescaled(column: Ragged, lengths: Ints, starts: Ints, counts: Ints) -> Ragged:
    """Return slices of the rows made `lengths` long. Each item is the old one under its middle."""
    owners = np.repeat(np.arange(len(column)), counts)
    old = (2 * ranges(starts, counts) + 1) * column.lengths[owners] // (2 * lengths[owners])
    return Ragged.of(column.take(owners).slices(old, np.ones_like(old)).flat(), counts)
