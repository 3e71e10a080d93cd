"""`seqfeed inspect`: what a job gives, as plain data."""

from collections import Counter
from typing import Any

import numpy as np

from seqfeed_service.fields.token_checks import UNKNOWN
from seqfeed_service.inspect.lengths import source_lengths
from seqfeed_service.inspect.sample import Sample, shuffle_figures
from seqfeed_service.inspect.view import View

_IDS_COMPARED = 10_000


def make_report(view: View, steps: int | None) -> dict[str, Any]:
    sample = Sample(view, steps)
    measured = sample.summary()
    drawn = view.stream.first_of(0, None).end_offsets
    return {
        "order": view.stream.settings.order,
        "per_step": view.loader.per_step,
        "epoch": {
            "examples": sum(drawn),
            "steps": measured["steps"] if measured["whole_epoch"] else view.loader.estimate_steps(),
        },
        "measured": measured,
        "sources": {
            name: _source(view, sample, number, drawn)
            for number, name in enumerate(view.prepared.job.sources)
        },
    }


def _source(view: View, sample: Sample, number: int, drawn: list[int]) -> dict[str, Any]:
    source, weights = view.prepared.sources[number], view.stream.mix.weights
    name = source.config.name
    facts = view.prepared.catalog.sources[name]
    some = np.linspace(0, facts.kept - 1, min(facts.kept, _IDS_COMPARED)).astype(np.int64)
    ids = source.groups(some)[0] if source.config.grouped else source.ids(some)
    return {
        "records": facts.records,
        "kept": facts.kept,
        "dropped": facts.dropped,
        "cropped": facts.cropped,
        "bad_records": facts.skipped,
        "in_windows": _window_drops(view, name),
        "unknown": {each.subject: each.share for each in facts.findings if each.wording == UNKNOWN},
        "warnings": [each.warning for each in facts.findings if each.warning],
        "tokens": facts.tokens,
        "passes_per_epoch": drawn[number] / max(facts.kept, 1),
        "lengths": source_lengths(source, facts.kept),
        "mix": {
            "asked": float(weights[number] / sum(weights)),
            "epoch": drawn[number] / sum(drawn),
            "realised": sample.share(name),
            "realised_tokens": {
                field: tokens[name] / max(tokens.total(), 1)
                for field, tokens in sample.tokens.items()
            },
        },
        "shuffle": {
            "draw": view.stream.settings.draw(view.prepared.job, name),
            "span_blocks": source.config.source.shuffle_span,
            **shuffle_figures(sample.ids[name], np.sort(ids)),
        },
    }


def _window_drops(view: View, name: str) -> dict[str, Counter[str]]:
    found = {"dropped": Counter[str](), "cropped": Counter[str]()}
    for losses in view.drops.values():
        for source, kind, why, count in losses:
            if source == name:
                found[kind][why] += count
    return found
