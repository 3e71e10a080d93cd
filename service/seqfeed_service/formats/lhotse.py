"""Lhotse's cuts, as JSONL or a JSON array, with their recordings in files or in a Shar folder.

A cut is read only if we can give the samples that Lhotse would. Any other says what stops that.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from seqfeed_service.files.speech_sets import SHAR_CUTS, plain_name
from seqfeed_service.formats import json
from seqfeed_service.formats.common.commands import decoded_by
from seqfeed_service.formats.common.rowwise import BadRecord, Row
from seqfeed_service.formats.excerpt import Excerpt
from seqfeed_service.formats.records import Piece, Reading, Records, select
from seqfeed_service.job.schema import SAMPLE_RATE_MAX, int_if_whole
from seqfeed_service.job.shards import Shard

_KEYS = ("type", "id", "start", "duration", "channel", "recording", "supervisions", "custom")
_READ_TYPES = ("MonoCut", "MultiCut", "Cut")  # The last is MonoCut's name before Lhotse 0.8.
_OTHER_TYPES = {
    "MixedCut": "it is a MixedCut, which is not read; use the cuts from before mixing, padding or "
    "appending, with mix_noise or [concat], or write their audio with save_audios",
    "PaddingCut": "it is a PaddingCut, which has no recording; leave it out",
}
_NO_CUT = "it is not a cut; make cuts of recordings and supervisions with `lhotse cut simple`"
_SHAR_SUFFIXES = ("flac", "wav", "mp3", "opus", "ogg", "original")
_SPEED_MIN, _SPEED_MAX = 0.25, 4
_NUDGE_S = 1e-9
_NUMBER_MAX = 1e12
_OVERHANG_MAX_S = 0.05  # Rounding to frames or milliseconds moves an edge by less.


def read(shard: Shard, reading: Reading) -> Iterator[Piece]:
    shar = SHAR_CUTS.fullmatch(plain_name(shard.files[0].path))
    makers: dict[str, Callable[[Row], Any]] = {
        "id": lambda cut: _typed(cut, "id", str),
        "audio": partial(_audio, shar and f"recording.{shar[1]}.tar"),
        "text": _text,
        "speaker": partial(_shared, "speaker"),
        "language": partial(_shared, "language"),
        "duration": lambda cut: float(_typed(cut, "duration", int, float)),
        "supervision": _only_supervision,
        "supervisions": _supervisions,
        "custom": lambda cut: cut.get("custom"),
    }
    for piece in json.read(shard, reading._replace(wanted=_KEYS)):
        yield piece._replace(load=partial(_load, piece, makers, reading))


def _load(piece: Piece, makers: dict[str, Callable[[Row], Any]], reading: Reading) -> Records:
    raw, names = piece.load(), select(list(makers), reading)
    columns: dict[str, list[Any]] = {name: [None] * piece.records for name in names}
    lacking: dict[str, dict[int, str]] = {name: {} for name in names}
    bad = dict(raw.bad)
    for index in range(piece.records):
        cut = {key: values[index] for key, values in raw.columns.items()}
        if cut.get("type") not in _READ_TYPES:
            bad.setdefault(index, _OTHER_TYPES.get(str(cut.get("type")), _NO_CUT))
            continue
        for name in names:
            try:
                columns[name][index] = makers[name](cut)
            except BadRecord as fault:
                lacking[name][index] = str(fault)
    return Records(columns, list(makers), raw.numbers, bad, lacking=lacking)


def _typed(table: Any, key: str, *types: type) -> Any:
    value = int_if_whole(table.get(key)) if isinstance(table, dict) else None
    is_wild = isinstance(value, int | float) and not abs(value) < _NUMBER_MAX  # So is NaN.
    if type(value) not in types or is_wild:
        raise BadRecord(f"its {key} is {value!r:.40}, which is not as Lhotse writes it")
    return value


def _audio(tar: str | None, cut: Row) -> Excerpt:
    if (recording := cut.get("recording")) is None:
        raise BadRecord("it has no recording, and Lhotse's stored features are not read")
    source, channel = _source(cut, _typed(recording, "sources", list))
    excerpt = _place(source, tar, _typed(cut, "id", str))
    if excerpt.channel is not None and len(source["channels"]) > 1:
        raise BadRecord("its source has several channels, but its command leaves just one")
    rate = _typed(recording, "sampling_rate", int)
    if not 0 < rate <= SAMPLE_RATE_MAX:
        raise BadRecord(f"its sampling_rate is {rate}, past the limit of {SAMPLE_RATE_MAX}")
    start, speed = _typed(cut, "start", int, float), _speed(recording)
    return replace(
        excerpt,
        # Above speed 1, Lhotse takes the earlier frame for a start that lies halfway between two.
        offset=start - _NUDGE_S if speed > 1 and start > _NUDGE_S else start,
        duration=_typed(cut, "duration", int, float),
        channel=channel if excerpt.channel is None else excerpt.channel,
        # For Opus, Shar's writer may change the rate without saying so in the cut.
        rate=None if source["type"] == "shar" else rate,
        speed=speed,
    )


def _source(cut: Row, sources: list[Any]) -> tuple[Row, int | None]:
    """Return the source that has the cut's channels, and which of its own, or None for all."""
    wanted = _typed(cut, "channel", int, list)
    wanted = wanted if isinstance(wanted, list) else [wanted]
    for source in sources:
        channels = _typed(source, "channels", list)
        if len(wanted) == 1 and wanted[0] in channels:
            return source, channels.index(wanted[0])
        if wanted == channels:
            return source, None
    raise BadRecord(
        f"its channels {wanted!r:.40} are neither one channel of its recording, nor all those of "
        "one file; make MonoCuts of it with to_mono"
    )


def _place(source: Row, tar: str | None, cut_id: str) -> Excerpt:
    kind = _typed(source, "type", str)
    if kind == "shar":
        if not tar:
            raise BadRecord(
                "its audio is in a Shar archive, so this file must be cuts.NUMBER.jsonl"
            )
        members = tuple(f"{cut_id}.{suffix}" for suffix in _SHAR_SUFFIXES)
        return Excerpt(tar, members=members, is_beside=True)
    if kind not in ("file", "url", "command"):
        raise BadRecord(f"its recording has a source of the type {kind[:40]!r}, which is not read")
    if not (path := _typed(source, "source", str)):
        raise BadRecord("its recording has an empty source")
    if kind == "command":
        return decoded_by(path)
    archive, inside, member = path.partition(".tar/")
    return Excerpt(f"{archive}.tar", members=(member,)) if inside else Excerpt(path)


def _speed(recording: Row) -> float:
    """Return what the transforms do to the speed. A change of rate shows in `sampling_rate`."""
    speed = 1.0
    for transform in _typed(recording, "transforms", list, type(None)) or ():
        if (name := _typed(transform, "name", str)) == "Speed":
            speed *= _typed(transform.get("kwargs"), "factor", int, float)
        elif name != "Resample":
            raise BadRecord(
                f"its recording has the transform {name[:40]!r}, and only Speed and Resample are "
                "applied; use the cuts from before it, or write their audio with save_audios"
            )
    if not _SPEED_MIN <= speed <= _SPEED_MAX:
        raise BadRecord(f"its speed is {speed}, outside {_SPEED_MIN} to {_SPEED_MAX}")
    return speed


def _supervisions(cut: Row) -> list[Row]:
    listed = _typed(cut, "supervisions", list, type(None)) or []
    return sorted(listed, key=lambda each: _typed(each, "start", int, float))


def _only_supervision(cut: Row) -> Row:
    if len(listed := _supervisions(cut)) != 1:
        raise BadRecord(f"it has {len(listed)} supervisions, where one is needed")
    return listed[0]


def _text(cut: Row) -> str:
    """Join the supervisions' texts, provided that all their words are heard in the cut."""
    if not (listed := _supervisions(cut)):
        raise BadRecord("it has no supervision, and so no text")
    texts = []
    for each in listed:
        if each.get("text") is None:
            raise BadRecord("it has a supervision without text")
        texts.append(_typed(each, "text", str))
        end = each["start"] + _typed(each, "duration", int, float)
        if max(-each["start"], end - _typed(cut, "duration", int, float)) > _OVERHANG_MAX_S:
            raise BadRecord(
                "it has only a part of a supervision, whose text would not match its audio; cut it "
                "with trim_to_supervisions(keep_overlapping=False)"
            )
    return " ".join(filter(None, texts))


def _shared(key: str, cut: Row) -> str:
    found = {_typed(each, key, str, type(None)) for each in _supervisions(cut)}
    if len(found) > 1:
        raise BadRecord(f"its supervisions differ in their {key}")
    if (value := next(iter(found), None)) is None:
        raise BadRecord(f"it has no supervision with a {key}")
    return str(value)
