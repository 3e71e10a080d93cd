"""The field type "audio": a lazy field whose items are mono samples in [-1, 1]."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from fractions import Fraction
from typing import Any

import numpy as np

from seqfeed.errors import DataError, JobError, printable
from seqfeed_service.audio import sound
from seqfeed_service.audio.byte_ranges import Missing, in_turn
from seqfeed_service.audio.clips import ALL_CHANNELS, Clip
from seqfeed_service.audio.features import check_one_rate
from seqfeed_service.audio.probe import Prober, is_path
from seqfeed_service.audio.seconds import in_samples
from seqfeed_service.audio.times import time_columns, unused_offsets
from seqfeed_service.columns.types import ColumnType, Unfit
from seqfeed_service.fields.lazy import Cell, DecodeRequest, LazyField, Probed
from seqfeed_service.files.remote import is_url
from seqfeed_service.job.built_ins import built_in_transform
from seqfeed_service.job.schema import Field
from seqfeed_service.job.source_config import SourceConfig
from seqfeed_service.util.activity import activity
from seqfeed_service.util.arrays import Ints
from seqfeed_service.util.hashing import seed_of, uniform

_TARRED = '. For a tarred set, give the source format = "nemo", and use its column "audio"'


class AudioField(LazyField):
    decoded = ColumnType("sequence", "float32", low=-1, high=1)

    def __init__(self, config: SourceConfig, name: str) -> None:
        super().__init__(config, name)
        self.rate = self.field.sample_rate
        # Once a window is cut, a clip cannot be skipped, so all damage must be found beforehand.
        thorough, root, channel = config.job.on_error == "skip", self.field.root, self.field.channel
        self._prober = Prober(name, self.rate, thorough=thorough, root=root, channel=channel)

    @staticmethod
    def check(where: str, field: Field) -> None:
        if field.dtype and not field.dtype.startswith("float"):
            raise JobError(f"{where}dtype must be a float, since samples lie in [-1, 1]")
        if field.duration and field.end:
            raise JobError(f"{where}duration and end both say where a clip ends; set one to false")
        if field.speeds and field.follows:
            raise JobError(f"{where}speeds belongs on {field.follows!r}, which this field follows")

    @staticmethod
    def in_items(where: str, keys: dict[str, Any]) -> dict[str, Any]:
        return in_samples(where, keys)

    def other_columns(self, names: Sequence[str] | None) -> dict[str, str]:
        return time_columns(self.column, self.field, names)

    def recipe(self) -> tuple[object, list[object]]:
        field = self.field
        times: list[object] = [each or None for each in (field.offset, field.duration, field.end)]
        kind = [field.type, field.sample_rate] if field.sample_rate else field.type
        channel: list[object] = [["channel", field.channel]] * (field.channel is not None)
        return kind, (times if any(times) else []) + channel

    def probe(self, cells: Mapping[int, Cell], names: Sequence[str], limit: int) -> Probed:
        probed = self._prober.probe(cells, limit)
        if self.column == "audio_filepath" and "shard_id" in names:
            probed.bad.update({row: why + _TARRED for row, why in probed.bad.items()})
        if self.field.offset is not None or "offset" in self.other_columns(names):
            return probed
        paths = sum(is_path(cells[row].value) for row in probed.found)
        unused = unused_offsets(self.name, names, self._used_columns(names), paths)
        return probed._replace(findings=[*probed.findings, *unused])

    def type_of(self, contents: Sequence[bytes]) -> ColumnType:
        return self.decoded._replace(
            rates=sorted({Clip.unpack(each).heard_rate for each in contents})
        )

    def settle(self, stored: ColumnType | None) -> None:
        config, name = self.config, self.name
        rates = [rate] if (rate := self.field.sample_rate) else stored.rates if stored else ()
        for _, transform in config.transforms("row"):
            built_in = built_in_transform(transform.call)
            if built_in and built_in.check_rates and transform.args["field"] == name:
                built_in.check_rates(config, name, rates)
        if rates and (config.concat or config.pack):
            check_one_rate(config, name, rates)
        if len(rates) == 1:
            self.rate = rates[0]

    def scales(self, passes: Ints, ids: Ints) -> tuple[Ints, Ints] | None:
        if not self.field.speeds:
            return None
        speeds = [Fraction(each).limit_denominator(1000) for each in self.field.speeds]
        # The seed leaves the field out, so that two recordings of one example stay in step.
        draws = uniform(seed_of("speeds", self.config.job.seed, self.config.name), passes, ids)
        inverses = np.array([(each.denominator, each.numerator) for each in speeds])
        numerators, denominators = inverses[(draws * len(speeds)).astype(np.int64)].T
        return numerators, denominators

    def decode(self, requests: Sequence[DecodeRequest]) -> None:
        clips = [(Clip.unpack(each.content), each.holder.files[0].path) for each in requests]
        is_remote = any(is_url(clip.path(holder)) for clip, holder in clips)
        with closing(in_turn(lambda pair: Clip.load(*pair), clips, ahead=is_remote)) as loads:
            for request, (clip, _), load in zip(requests, clips, loads, strict=True):
                header = sound.Header(clip.frames, clip.rate, clip.seek_max)
                ratio = clip.ratio * request.scale
                channel = None if clip.channel == ALL_CHANNELS else clip.channel
                activity.doing(f"the audio decoder on {request.subject}")
                try:
                    frames = range(clip.start, clip.stop)
                    sound.decode(load(), header, ratio, request.slices, frames, channel)
                except Unfit as fault:
                    raise DataError(_explain(request, clip, fault)) from None
                finally:
                    activity.doing("")

    def _used_columns(self, names: Sequence[str]) -> list[str]:
        source = self.config.source
        used = [*source.split_columns, *filter(None, [source.key])]
        for name, field in self.config.fields.items():
            used.append(column := field.column or name)
            used += time_columns(column, field, names).values() if field.type == "audio" else ()
        return used


def _explain(request: DecodeRequest, clip: Clip, fault: Unfit) -> str:
    holder = request.holder.files[0].path
    advice = 'mend it, or set on_error = "skip", and prepare will find and leave out such clips'
    if isinstance(fault, sound.Changed | Missing):
        again = f"touch {holder}" if request.holder.has_lines else "empty the cache"
        advice = f"restore it, or {again} and start the job again"
    name = clip.path(holder) if clip.is_path else f"its audio in {holder}"
    return f"{request.subject}: {printable(name)} {fault}; {advice}"


FIELD = AudioField
