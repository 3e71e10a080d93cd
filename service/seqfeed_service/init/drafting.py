"""Goes from the user's files to a draft that has run."""

import os
import tempfile
from pathlib import Path
from typing import NamedTuple

from seqfeed.errors import DataError, JobError
from seqfeed_service.init.corpora import Found, find_corpora
from seqfeed_service.init.corpus import Corpus, Request, shown
from seqfeed_service.init.draft import Draft, Line, Table, check_writable
from seqfeed_service.init.guess import Kind, TokenizerChoice
from seqfeed_service.init.layout import NoRecords
from seqfeed_service.init.limits import fit_limits
from seqfeed_service.init.mixing import mix_and_stream
from seqfeed_service.init.sources import Source, by_layout, make_source, paired_by_content
from seqfeed_service.init.trial import SHARDS_TRIED, Outcome, Trial
from seqfeed_service.job.schema import CHAT_KEYS

_NAMED_MAX = 6


class Drafted(NamedTuple):
    draft: Draft
    kind: Kind
    outcome: Outcome
    vocabulary: int
    left_out: list[str]  # Each sentence names files that the job does not read, and says why.


def draft_job(request: Request) -> Drafted:
    """Raise an Error that names the cause if no job comes of it."""
    check_writable([*request.patterns, request.tokenizer or "", request.encoding or ""])
    found = find_corpora(request.patterns)
    own = request.tokenizer and os.path.abspath(request.tokenizer)
    found.others = [path for path in found.others if os.path.abspath(path) != own]
    tokenizer = TokenizerChoice(request.tokenizer)
    sources = _named(_sources(found, request, tokenizer))
    kind = _common_kind(list(sources.values()), tokenizer)
    draft = Draft(top={"seed": Line(1)}, sources={name: s.keys for name, s in sources.items()})
    if request.skips_bad_records:
        draft.top["on_error"] = Line("skip", "Bad records are left out, up to max_errors.")
    _add_fields(draft, sources)
    mix_and_stream(draft, kind, sources)
    if found.split:
        draft.top["seed"] = draft.top["seed"].assuming(
            f"The files are named as {found.split} data, but this job shuffles them for training. "
            "To evaluate on them, add evaluate = true here."
        )
    samples = {n: s.corpus.listed(SHARDS_TRIED) for n, s in sources.items() if not s.is_small}
    with tempfile.TemporaryDirectory(prefix="seqfeed-init-") as scratch:
        trial = Trial(Path(scratch), samples)
        fit_limits(draft, kind, tokenizer, trial)
        outcome = trial.run(draft, takes_batches=True)
    if not outcome.shapes:
        raise DataError(f"the job keeps no record of these files: {', '.join(outcome.dropped)}")
    return Drafted(draft, kind, outcome, tokenizer.loaded.size, _left_out(found))


def _sources(found: Found, request: Request, tokenizer: TokenizerChoice) -> list[Source]:
    corpora = paired_by_content(found.corpora, request.encoding)
    sources, faults = [], []
    for corpus in corpora:
        try:
            sources += [
                make_source(*part, request, tokenizer)
                for part in by_layout(corpus, request.encoding)
            ]
        except NoRecords as fault:
            faults.append(fault)
            found.others += [path for entry in corpus.entries for path in entry.paths]
    if found.recordings and not any(each.guess.kind is Kind.SPEECH for each in sources):
        raise JobError(
            f"{shown(found.recordings[0])} is audio, but no manifest of it is among the files; "
            "name one, such as a TSV file with each recording's path and its text"
        )
    if not sources:
        raise faults[0] if faults else JobError(f"no data is among {_some(found.others)}")
    # Beside parallel files lie their document ids, alignments and scores.
    stems = tuple(e.name.split(".")[0] + "." for c in corpora if c.is_parallel for e in c.entries)
    extras = [
        each
        for each in sources
        if each.guess.kind is not Kind.PAIRS and each.corpus.entries[0].name.startswith(stems)
    ]
    found.others += [path for s in extras for entry in s.corpus.entries for path in entry.paths]
    return [each for each in sources if each not in extras]


def _named(sources: list[Source]) -> dict[str, Source]:
    named: dict[str, Source] = {}
    for source in sources:
        stem = source.corpus.name
        names = (f"{stem}_{n}" if n > 1 else stem for n in range(1, len(sources) + 1))
        named[next(name for name in names if name not in named)] = source
    return named


def _common_kind(sources: list[Source], tokenizer: TokenizerChoice) -> Kind:
    kinds = {each.guess.kind: each.corpus for each in reversed(sources)}
    if len(kinds) > 1:
        told = "; ".join(f"{own.shown}: {kind.value}" for kind, own in reversed(kinds.items()))
        raise JobError(f"the files are of several kinds ({told}); name those of one kind")
    holds_ids = {s.guess.used[0].holds == "ids": s.corpus for s in sources}
    if len(holds_ids) > 1 and not tokenizer.is_given:
        raise JobError(
            f"{holds_ids[True].shown} holds ids, and {holds_ids[False].shown} text; name the "
            "tokenizer that made those ids with --tokenizer"
        )
    return next(iter(kinds))


def _add_fields(draft: Draft, sources: dict[str, Source]) -> None:
    """Put the keys in which all sources agree under `fields`, and the others under each source."""
    every = [each.guess.fields for each in sources.values()]
    for source in sources.values():
        lacking = {name for own in every for name in own} - {"label", *source.guess.fields}
        if lacking:
            other = next(s for s in sources.values() if min(lacking) in s.guess.fields)
            raise JobError(
                f"{other.corpus.shown} gives the field {min(lacking)!r}, and {source.corpus.shown} "
                "does not; name files that have the same columns"
            )
    for name in [name for name in every[0] if all(name in own for own in every)]:
        common: Table = {
            key: line
            for key, line in every[0][name].items()
            if all(key in own[name] and own[name][key].value == line.value for own in every)
        }
        if "chat" not in common:  # These keys are refused where no chat stands beside them.
            common = {key: line for key, line in common.items() if key not in CHAT_KEYS}
        draft.fields[name] = common
        for source_name, own in zip(sources, every, strict=True):
            if rest := {key: line for key, line in own[name].items() if key not in common}:
                draft.overrides.setdefault(source_name, {})[name] = rest


def _left_out(found: Found) -> list[str]:
    told = []
    if found.held_out:
        told.append(
            f"These files may hold validation or test data, and are left out: "
            f"{_some(_paths(found.held_out))}. To evaluate, write a job that extends this one, "
            "and has evaluate = true and its own sources."
        )
    if found.others:
        told.append(f"These files are not taken for data, and are left out: {_some(found.others)}.")
    return told


def _paths(corpora: list[Corpus]) -> list[str]:
    return [path for corpus in corpora for entry in corpus.entries for path in entry.paths]


def _some(paths: list[str]) -> str:
    more = len(paths) - _NAMED_MAX
    return ", ".join(map(shown, paths[:_NAMED_MAX])) + f" and {more:,} more" * (more > 0)
