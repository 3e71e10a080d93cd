"""Tries one job on every route, and checks that each of its settings makes a difference."""

import json
import re
import tempfile
import warnings
from contextlib import ExitStack, contextmanager
from fnmatch import fnmatchcase
from functools import lru_cache
from itertools import combinations
from pathlib import Path
from random import Random
from typing import NamedTuple
from unittest.mock import patch

import tomli_w

import seqfeed
from key_pairs.data import write_data
from key_pairs.exceptions import DATA_ERRORS, NO_DIFFERENCE
from key_pairs.settings import SETTINGS, can_combine, job_of
from seqfeed_service.prepare import units
from support.jobs import reference, snapshot, write_job
from support.rig import Rig, loader_on
from support.streaming import small_blocks

_NAMES_RECORD = re.compile(r", (line|record|example) \d")
_STEPS, _MORE_STEPS = 10, 30  # An epoch usually has four.
# A setting may make no difference by chance, so it then gets these further tries.
_VARIATIONS = [{"seed": 2, "batch": {"max_rows": 7}}, {"seed": 3, "batch": {"max_rows": 11}}]


class Outcome(NamedTuple):
    batches: list
    error: seqfeed.Error | None = None  # It came after those batches.
    warnings: frozenset = frozenset()
    states: tuple = ()  # These are the second rank's, after each round.


def all_pairs(seed=0):
    """Each pair once, in a random order, with a kind of job that suits both if there is one."""
    rng, pairs = Random(seed), []
    for first, second in (each for each in combinations(SETTINGS, 2) if can_combine(*each)):
        kinds = [kind for kind in first.kinds if kind in second.kinds]
        pairs.append((rng.choice(kinds or first.kinds + second.kinds), first, second))
    rng.shuffle(pairs)
    return pairs


@contextmanager
def prepared_folder(folder):
    """Write the data, and make each shard a block, and a streamed one several."""
    write_data(folder)
    with small_blocks(2000), patch.object(units, "UNIT_BYTES", 1):
        yield Path(folder)


def try_settings(folder, kind, *settings, on_every_route=True):
    """Return "worked", "refused" or "failed on its data", or raise an AssertionError."""
    job = job_of(kind, settings)
    try:
        whole = _in_process(folder, job)
        if on_every_route:
            _check_routes(folder, write_job(folder, **job), whole)
        if isinstance(whole.error, seqfeed.JobError):
            _check_says_why(job, whole.error)
            return "refused"
        if whole.error:
            is_misplaced = any(kind not in each.kinds for each in settings)
            is_expected = any(re.search(each, str(whole.error)) for each in DATA_ERRORS)
            assert is_expected or (is_misplaced and _NAMES_RECORD.search(str(whole.error))), repr(
                whole.error
            )
            return "failed on its data"
        for setting in (each for each in settings if kind in each.kinds):
            if not _may_be_idle(setting, job):
                _check_differs(folder, setting, job, job_of(kind, settings, without=setting))
        return "worked"
    except Exception as failure:
        changes = " and ".join(each.change for each in settings)
        failure.add_note(f"with {changes}, in this job of {kind}:\n{tomli_w.dumps(job)}")
        raise


def _in_process(folder, job, steps=_STEPS):
    return _outcome_of(write_job(folder, **job), repr(job), steps)


@lru_cache(4096)
def _outcome_of(path, _content, steps):
    """All jobs share one cache, so a key that the cache overlooks shows as a stale result."""
    return _read(lambda: [reference(path, cache=path.parent / "cache")], steps=steps)


def _check_differs(folder, setting, *jobs):
    def differ(jobs, steps):
        ours, other = (_in_process(folder, job, steps) for job in jobs)
        return other.error or (ours.batches, ours.warnings) != (other.batches, other.warnings)

    def varied(keys):
        return [job | keys | {"batch": job["batch"] | keys["batch"]} for job in jobs]

    assert differ(jobs, _STEPS) or any(differ(varied(each), _MORE_STEPS) for each in _VARIATIONS), (
        f"{setting.change} makes no difference"
    )


def _check_routes(folder, path, whole):
    with tempfile.TemporaryDirectory() as cache, ExitStack() as stack:

        def two_ranks():
            rig = stack.enter_context(Rig(path, cache=cache))
            for worker in ("first", "second"):
                rig.join(worker, prepare=False)
            return [loader_on(rig, rank, 2) for rank in range(2)]

        served = _read(two_ranks)
    assert repr(served.error) == repr(whole.error), f"{served.error!r}, not {whole.error!r}"
    assert served.batches == whole.batches, "two ranks of a service get another stream"
    # `local` warns as it opens, and `connect` with the first batch, which an error may forestall.
    assert served.warnings == whole.warnings or whole.error, served.warnings ^ whole.warnings
    if served.states:
        rounds = Random(len(repr(whole.batches))).randrange(len(served.states))
        state = json.loads(json.dumps(served.states[rounds]))
        tail = _read(lambda: [reference(path, cache=folder / "cache")], state)
        assert repr(tail.error) == repr(whole.error), f"after a resume: {tail.error!r}"
        assert tail.batches == whole.batches[2 * rounds + 2 :], "a resume gives another stream"


def _read(open_loaders, state=None, steps=_STEPS):
    """Read up to that step, in turn from each rank."""
    batches, states, error = [], [], None
    with warnings.catch_warnings(record=True) as heard, ExitStack() as stack:
        warnings.simplefilter("always", UserWarning)
        try:
            first, *others = loaders = list(map(stack.enter_context, open_loaders()))
            if state:
                first.load_state_dict(state)
            step = state["step"] if state else 0
            while step < steps and first.epoch < steps and not first.finished:
                turn = [next(iter(loader), None) for loader in loaders]
                if turn != [None] * len(turn):
                    batches += map(_seen_of, turn)
                    states += [loader.state_dict() for loader in others]
                    step = turn[0].step + turn[0].ends_step
        except (seqfeed.JobError, seqfeed.DataError) as fault:
            error = fault
    return Outcome(batches, error, frozenset(str(each.message) for each in heard), tuple(states))


def _seen_of(batch):
    """All that a trainer sees but `ends_step`, which depends on the world size."""
    *content, _, totals = snapshot(batch)
    try:
        labels = "x" in batch and "x" in batch.lengths and batch.labels("x").tobytes()
    except seqfeed.Error as refusal:
        labels = str(refusal)
    return *content, totals, labels, (batch.epoch, batch.step, batch.filler, batch.phase)


def _check_says_why(job, refusal):
    """A refusal names a key, field or function of the job."""
    text = re.sub(r"\S*train\.toml", "", str(refusal))
    names = set(re.findall(r"\w{3,}", tomli_w.dumps(job))) - {"true", "false"}
    assert names & set(re.findall(r"\w+", text)) or "'x'" in text, f"{text!r} names no key"


def _may_be_idle(setting, job):
    lines = list(_lines(job))
    return any(
        any(fnmatchcase(setting.change, each) for each in rule.changes)
        and any(fnmatchcase(line, each) for each in rule.beside for line in lines)
        for rule in NO_DIFFERENCE
    )


def _lines(value, path=""):
    """Each value of the job as `path = value`. The entries of a list of tables have no name."""
    if isinstance(value, dict) and value:
        for key, each in value.items():
            yield from _lines(each, f"{path}.{key}".lstrip("."))
    elif isinstance(value, list) and isinstance(value[0], dict):
        yield from (line for each in value for line in _lines(each, path))
    else:
        yield f"{path} = {json.dumps(value)}"
