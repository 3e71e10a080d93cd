"""`seqfeed inspect`: what a job gives, as plain data."""

import time
from collections import Counter
from statistics import median
from typing import Any

import numpy as np

from seqfeed.errors import Error
from seqfeed_service.batching.drops import KINDS
from seqfeed_service.fields.token_checks import UNKNOWN
from seqfeed_service.inspect.lengths import source_lengths
from seqfeed_service.inspect.sample import Sample, shuffle_figures
from seqfeed_service.inspect.view import View
from seqfeed_service.plan.stream import add
from seqfeed_service.util.activity import activity

_IDS_COMPARED = 10_000


def make_report(view: View, steps: int | None) -> dict[str, Any]:
    stream = view.stream
    if steps == 0 and stream.is_endless:
        raise Error("--steps 0 means the whole epoch, but this one is endless; give a number")
    started_s, waited_s = time.monotonic(), activity.storage_s
    sample = Sample(view, steps)
    storage_share = min((activity.storage_s - waited_s) / (time.monotonic() - started_s), 1.0)
    measured, drawn = sample.summary(), _drawn_in_epoch(view, sample)
    epoch: dict[str, int | None] = {"examples": None, "steps": None}
    if not stream.is_endless:
        is_whole = measured["whole_epoch"]
        count = measured["steps"] if is_whole else view.loader.estimate_steps()
        epoch = {"examples": sum(drawn), "steps": count}
    return {
        "order": stream.settings.order,
        "per_step": view.loader.per_step,
        "epoch": epoch,
        "measured": measured | {"storage_share": storage_share if stream.series else None},
        "sources": {
            name: _source(view, sample, number, drawn)
            for number, name in enumerate(view.prepared.job.sources)
        },
    }


def _drawn_in_epoch(view: View, sample: Sample) -> list[int]:
    stream = view.stream
    if not stream.series:
        return stream.first_of(0, None).end_offsets
    if not stream.is_one_pass:
        return add(*stream.counts(0, stream.mix.longest_epoch, 0))
    (source,) = view.prepared.dataset.streaming.values()
    return [view.drawn if sample.summary()["whole_epoch"] else source.estimated_examples]


def _streaming(view: View, sample: Sample, number: int, drawn: list[int]) -> dict[str, Any] | None:
    if not (series := view.stream.series.get(number)):
        return None
    source, ledger = view.prepared.dataset.streaming[series.name], view.stream.ledger
    return {
        "stored_bytes": source.units.stored_bytes,
        "units": series.units,
        "examples": drawn[0] if view.stream.is_one_pass else source.estimated_examples,
        "share_read": sum(ledger.share_read(series.name)),
        "shuffled_units": series.width,
        "units_in_batch": median(sample.units[series.name] or [0]),
    }


def _source(view: View, sample: Sample, number: int, drawn: list[int]) -> dict[str, Any]:
    source, weights = view.prepared.sources[number], view.stream.mix.weights
    name = source.config.name
    facts = view.prepared.catalog.sources[name]
    some = np.linspace(0, facts.kept - 1, min(facts.kept, _IDS_COMPARED)).astype(np.int64)
    ids = source.index.groups(some)[0] if source.config.grouped else source.index.ids(some)
    streaming = _streaming(view, sample, number, drawn)
    size = streaming["examples"] if streaming else facts.kept
    return {
        "streaming": streaming,
        "records": facts.records,
        "kept": facts.kept,
        "dropped": facts.dropped,
        "cropped": facts.cropped,
        "bad_records": facts.skipped,
        "in_windows": _window_drops(view, name),
        "unknown": {each.subject: each.share for each in facts.findings if each.wording == UNKNOWN},
        "warnings": [each.warning for each in facts.findings if each.warning],
        "tokens": {n: own for n, own in facts.tokens.items() if n not in view.prepared.loss_masks},
        "trained": {
            field: counts[name] / sample.tokens[field][name]
            for field, counts in sample.trained.items()
            if sample.tokens[field][name]
        },
        "passes_per_epoch": None if view.stream.is_endless else drawn[number] / max(size, 1),
        "lengths": source_lengths(source, facts.kept),
        "mix": {
            "asked": float(weights[number] / sum(weights)),
            "epoch": drawn[number] / max(sum(drawn), 1),
            "realised": sample.share(name),
            "realised_tokens": {
                field: tokens[name] / max(tokens.total(), 1)
                for field, tokens in sample.tokens.items()
            },
        },
        "shuffle": {
            "draw": view.stream.settings.draw(view.prepared.job, name),
            "span_blocks": source.config.source.shuffle_span,
            # A streaming source's ids have gaps, so their distances mean nothing.
            **shuffle_figures([] if streaming else sample.ids[name], np.sort(ids)),
        },
    }


def _window_drops(view: View, name: str) -> dict[str, Counter[str]]:
    found = {kind: Counter[str]() for kind in KINDS}
    for losses in view.drops.values():
        for source, kind, why, count in losses:
            if source == name:
                found[kind][why] += count
    return found
