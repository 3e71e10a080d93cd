"""Brings a removed source back for a moment, to see what its window had handed out.

Which examples a step held depends on the lengths of all the window's sources, and a state has none
of those. So each job leaves a note in the cache of where its sources' files are. A note names no
function, and whatever it leads to is held against the state's fingerprints. It thus decides only
whether a resume can be exact, and never what the stream is.
"""

from contextlib import suppress
from dataclasses import replace

from seqfeed.errors import StateError
from seqfeed.state import Position
from seqfeed_service.cache.cache import Cache
from seqfeed_service.files.remote import without_query
from seqfeed_service.job.resolve import ResolvedJob, find_files
from seqfeed_service.job.schema import MixTable, Source
from seqfeed_service.job.source_config import SourceConfig
from seqfeed_service.plan.window_plan import Fingerprints, WindowPlan
from seqfeed_service.util.hashing import fingerprint_of
from seqfeed_service.util.messages import quoted

_NOT_NOTED = {"collate", "weight", "repeat"}


def note_sources(cache: Cache, resolved: ResolvedJob, fingerprints: Fingerprints) -> None:
    sources, name = resolved.job.sources, _note_name(fingerprints)
    if len(sources) == 1 or cache.has("summaries", name):
        return
    tables = {
        own: source.model_dump(exclude_unset=True, exclude=_NOT_NOTED)
        for own, source in sources.items()
        if not _has_signed_url(resolved, own)
    }
    with suppress(OSError, UnicodeError):  # Without its note, a job still runs.
        cache.write("summaries", name, tables)


def removed_from(saved: WindowPlan, position: Position, resolved: ResolvedJob) -> list[str]:
    """Return the sources that the position's window needs, and that the job no longer has."""
    if position.consumed is None:
        return []
    ranges = saved.window.ranges
    if saved.window.arrangement:
        ranges += [each for stretch in saved.stretches for each in stretch.ranges]
    names = dict.fromkeys(saved.names[each.source] for each in ranges)
    return [name for name in names if name not in resolved.job.sources]


def with_sources_back(
    cache: Cache, resolved: ResolvedJob, saved: WindowPlan, removed: list[str]
) -> ResolvedJob:
    """Return today's job with these sources again. Its mix is a dummy, for no window follows."""
    job, name = resolved.job, _note_name(saved.fingerprints)
    note = cache.read("summaries", name) if cache.fetch("summaries", name) else None
    if not (note and all(each in note.meta for each in removed)):
        raise cannot_remove(removed, "this cache has not seen the job that the state is from")
    back = {each: Source.model_validate(note.meta[each]) for each in removed}
    found = find_files(resolved.name, job.model_copy(update={"sources": back}), resolved.folders)
    every = job.sources | back
    sources = {
        each: every[each].model_copy(update={"weight": float(each in back), "repeat": None})
        for each in dict.fromkeys([*(own for own in saved.names if own in every), *every])
    }
    unmixed = {"until": None, "weights": None, "temperature": None, "ramp": False}
    phases = [phase.model_copy(update=unmixed) for phase in job.phase]
    changes = {"sources": sources, "mix": MixTable(mode=job.mix.mode), "phase": phases}
    return replace(
        resolved,
        job=job.model_copy(update=changes),
        shards=resolved.shards | found.shards,
        joins=resolved.joins | found.joins,
        exclusions=resolved.exclusions | found.exclusions,
        side_files=found.side_files | resolved.side_files,
    )


def cannot_remove(removed: list[str], why: str) -> StateError:
    return StateError(
        f"to remove {quoted(removed)} at once, the saved window has to be cut again with it, but "
        f"{why}. Keep it in the job with weight = 0 for this resume; or load with "
        "allow_changes=True, which repeats what the window had given"
    )


def _note_name(fingerprints: Fingerprints) -> str:
    return f"{fingerprint_of(fingerprints.sources).hex()}.sources"


def _has_signed_url(resolved: ResolvedJob, source: str) -> bool:
    """Tell whether a source has a URL with a query, which may be a secret."""
    shards = resolved.shards[source] + [each for own in resolved.joins[source] for each in own]
    paths = [file.path for shard in shards for file in shard.files]
    paths += [file.path for files in resolved.exclusions[source].values() for file in files]
    paths += SourceConfig(resolved.job, source).side_files.values()
    return any(without_query(path) != path for path in paths)
