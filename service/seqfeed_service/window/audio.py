"""Audio in a window: each visit's speed and length at once, its samples when they are fetched."""

import os
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from fractions import Fraction
from math import lcm
from typing import NamedTuple

import numpy as np

from seqfeed.errors import DataError, printable
from seqfeed_service.basics.activity import activity
from seqfeed_service.basics.arrays import Ints, groups, offsets_of, ranges
from seqfeed_service.basics.keyed import key_of, uniform
from seqfeed_service.fields.alignment import sequence
from seqfeed_service.fields.audio import sound
from seqfeed_service.fields.audio.clips import Clip
from seqfeed_service.fields.audio.spans import Missing, Span, fetched, in_turn, whole_file
from seqfeed_service.fields.columns import Columns, Unfit
from seqfeed_service.fields.limits import cropped_lengths
from seqfeed_service.fields.ragged import Ragged
from seqfeed_service.job.remote import is_url
from seqfeed_service.job.scope import Scope
from seqfeed_service.job.shards import LINE_FORMATS, Shard
from seqfeed_service.store.audio import beside
from seqfeed_service.window.rows import Rows, Slices, SlicingFetch
from seqfeed_service.window.site import Site


def decoded(site: Site, rows: Rows, kept: Ints) -> Rows:
    """One source's examples as the cache gives them, with samples in place of their Clips."""
    fetch = _Decoding(site, rows, kept)
    return replace(rows, lengths=fetch.lengths, fetch=fetch)


class _Recording(NamedTuple):
    clip: Clip
    holder: Shard

    @property
    def path(self) -> str:
        home = self.holder.files[0].path
        return beside(home, os.fsdecode(self.clip.tail)) if self.clip.is_path else home

    def load(self) -> Span | bytes:
        if self.clip.is_path:
            return fetched(whole_file(self.path))
        return self.clip.tail or fetched(Span(self.path, self.clip.offset, self.clip.size))

    def explain(self, fault: Unfit) -> str:
        again = "empty the cache"
        if self.holder.format in LINE_FORMATS:
            again = f"touch {self.holder.files[0].path}"
        advice = 'mend it, or set on_error = "skip", and prepare will find and leave out such clips'
        if isinstance(fault, sound.Changed | Missing):
            advice = f"restore it, or {again} and start the job again"
        name = self.path if self.clip.is_path else f"its audio in {self.path}"
        return f"{printable(name)} {fault}; {advice}"


class _Decoding(SlicingFetch):
    def __init__(self, site: Site, rows: Rows, kept: Ints) -> None:
        self._site = site
        self._rows = rows
        self._kept = kept
        self._source = site.sources[rows.sources[0]]
        self._scope = scope = self._source.scope
        self._audio = [name for name in scope.audio if name in rows.lengths]
        # For each field that a speed changes: its new length is `over / under` times the old.
        self._stretches: dict[str, tuple[Ints, Ints]] = {}
        self._whole = dict(rows.lengths)
        for name in self._audio:
            if scope.fields[name].speeds:
                self._draw_speeds(name)
        self.lengths = dict(self._whole)
        if not scope.grouped:  # Cropped here, so that what goes is not decoded.
            for name, lengths in cropped_lengths(scope, self._whole).items():
                if (scope.fields[name].follows or name) in self._audio:
                    self.lengths[name] = lengths

    def slices(self, wanted: Ints, names: Sequence[str], slices: Slices) -> Columns:
        content = self._rows.fetch(wanted, [name for name in names if name not in self._audio])
        for name in names:
            if name not in self.lengths:
                continue
            starts, counts = slices.get(name) or (np.zeros_like(wanted), self.lengths[name][wanted])
            if name in self._audio:
                content[name] = self._decode(name, wanted, starts, counts)
            elif name in self._stretches:
                whole = self._whole[name][wanted]
                content[name] = _stretched(sequence(content, name), whole, starts, counts)
            elif isinstance(column := content[name], Ragged):
                content[name] = column.slices(starts, counts)
        return {name: content[name] for name in names}

    def _draw_speeds(self, name: str) -> None:
        scope, rows = self._scope, self._rows
        field, before = scope.fields[name], rows.lengths[name]
        speeds = [Fraction(each).limit_denominator(1000) for each in field.speeds or ()]
        # The key leaves the field out, so that two recordings of one example stay in step.
        draws = uniform(key_of("speeds", scope.job.seed, scope.name), rows.passes, rows.ids)
        pairs = np.array([(each.denominator, each.numerator) for each in speeds])
        over, under = pairs[(draws * len(speeds)).astype(np.int64)].T
        strides = {n: s for n, s in scope.followers(name).items() if n in rows.lengths}
        frame = lcm(*strides.values())
        after = np.maximum((2 * (before // frame) * over + under) // (2 * under), 1) * frame
        if strides:  # A whole number of frames must span the very same sound.
            over, under = after, before
        fits = np.ones(len(rows), bool) if scope.grouped else _within_limits(scope, name, after)
        for other, stride in strides.items() if not scope.grouped else ():
            fits &= _within_limits(scope, other, after // stride)
        for each, stride in {name: 1, **strides}.items():
            self._whole[each] = np.where(fits, after, before) // stride
            self._stretches[each] = np.where(fits, over, 1), np.where(fits, under, 1)

    def _decode(self, name: str, wanted: Ints, starts: Ints, counts: Ints) -> Ragged:
        offsets = offsets_of(counts)
        samples = np.empty(offsets[-1], np.float32)
        recordings = self._recordings(name, np.unique(wanted))
        remote = any(is_url(each.path) for each in recordings)
        with closing(in_turn(_Recording.load, recordings, ahead=remote)) as loads:
            for (row, own), recording, load in zip(groups(wanted), recordings, loads, strict=True):
                clip = recording.clip
                header = sound.Header(clip.frames, clip.rate, clip.seek_max)
                ratio = Fraction(self._scope.fields[name].sample_rate or header.rate, header.rate)
                if name in self._stretches:
                    ratio *= Fraction(*(int(each[row]) for each in self._stretches[name]))
                slices = [(int(starts[n]), samples[offsets[n] : offsets[n + 1]]) for n in own]
                subject = self._site.subject(self._rows.sources[row], self._rows.ids[row])
                activity.doing(f"the audio decoder on {subject}")
                try:
                    sound.decode(load(), header, ratio, slices, range(clip.start, clip.stop))
                except Unfit as fault:
                    raise DataError(f"{subject}: {recording.explain(fault)}") from None
                finally:
                    activity.doing("")
        return Ragged.of(samples, counts)

    def _recordings(self, name: str, rows: Ints) -> list[_Recording]:
        packed = self._rows.fetch(rows, [name])[name]
        assert not isinstance(packed, Ragged)
        pairs = zip(map(Clip.unpack, packed), self._source.holders(self._kept[rows]), strict=True)
        return [_Recording(clip, holders[clip.holder]) for clip, holders in pairs]


def _within_limits(scope: Scope, name: str, lengths: Ints) -> np.ndarray:
    """The index has promised these examples, so a speed that would drop one is not applied."""
    field = scope.fields[name]
    longest = field.max_length if field.too_long != "crop" else None
    return (lengths >= field.min_length) & (lengths <= (longest or sound.SAMPLES_MAX))


def _stretched(column: Ragged, lengths: Ints, starts: Ints, counts: Ints) -> Ragged:
    """Slices of the rows made `lengths` long: each item is the old one under its middle."""
    owners = np.repeat(np.arange(len(column)), counts)
    old = (2 * ranges(starts, counts) + 1) * column.lengths[owners] // (2 * lengths[owners])
    return Ragged.of(column.take(owners).slices(old, np.ones_like(old)).flat(), counts)
