"""Turns a job file or a dict, with its overrides, into a checked Job whose paths are absolute.

A job may extend a file, its base, and overrides extend the job in turn. The paths of each are made
absolute from its own folder before `inherit.py` merges them. Only the result is held against the
schema, so a base need not be a whole job.
"""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from seqfeed.errors import JobError
from seqfeed_service.job.chat import LOSS_MASK
from seqfeed_service.job.checks import check_job
from seqfeed_service.job.explain import blaming, explain
from seqfeed_service.job.inherit import inherit, remove_field
from seqfeed_service.job.overrides import Overridden, Overrides
from seqfeed_service.job.raw import Raw, absolute, from_python, make_paths_absolute
from seqfeed_service.job.schema import Field, Job
from seqfeed_service.job.source_config import source_configs
from seqfeed_service.util.messages import hint

FileOrDict = str | os.PathLike[str] | Mapping[str, Any]
JOB_BYTES_MAX = 16 << 20
_PROBLEMS_SHOWN = 5
_NAME_OF_DICT, _LABEL_OF_DICT = "job", "the job's dict"


class Loaded(NamedTuple):
    job: Job
    name: str  # The stream's name.
    label: str  # What a message calls the job: its file, and the keys that were overridden.
    folders: list[str]  # Where its functions' modules may lie.


def load_job(given: FileOrDict, overrides: Overrides | None = None) -> Loaded:
    if isinstance(given, Mapping):
        name, origin = _NAME_OF_DICT, _LABEL_OF_DICT
        with blaming(origin):
            raw = from_python(given)
        raw, folders = _with_bases(raw, origin, Path.cwd(), ())
    elif isinstance(given, str | os.PathLike):
        name, origin = Path(given).stem, str(Path(given))
        raw, folders = _read_chain(Path(os.path.abspath(Path(given).expanduser())), ())
    else:
        raise JobError(f"a job is the path of a job file, or a dict, and not {repr(given)[:80]}")
    overridden = Overridden(raw, origin, overrides)
    if overridden.names_function and os.getcwd() not in folders:
        folders.append(os.getcwd())
    return Loaded(_with_loss_masks(_checked(overridden)), name, overridden.label, folders)


def _checked(overridden: Overridden) -> Job:
    try:
        with blaming(overridden.label):
            return check_job(Job.model_validate(overridden.raw))
    except ValidationError as invalid:
        # A misspelt key is also a missing one, and the first says more.
        problems = sorted(invalid.errors(), key=lambda each: each["type"] != "extra_forbidden")
        lines = [
            f"{overridden.origin_of(each['loc'])}: {explain(each)}"
            for each in problems[:_PROBLEMS_SHOWN]
        ]
        raise JobError("\n".join(lines)) from None


def _with_loss_masks(job: Job) -> Job:
    """Give each chat field a follower, so that crop, concat, chunk and pack keep its mask too."""
    configs = source_configs(job)
    chats = [name for name in job.fields if any(each.field(name).chat for each in configs)]
    masks = {name + LOSS_MASK: Field(follows=name, output=False) for name in chats}
    return job.model_copy(update={"fields": job.fields | masks}) if masks else job


def _read_chain(path: Path, children: tuple[Path, ...]) -> tuple[Raw, list[str]]:
    if path.resolve() in children:
        raise JobError(f"{path} extends itself, by way of {children[-1]}")
    return _with_bases(_read(path), str(path), path.parent, (*children, path.resolve()))


def _with_bases(
    raw: Raw, origin: str, folder: Path, chain: tuple[Path, ...]
) -> tuple[Raw, list[str]]:
    """Return the job with all that it inherits, and the folders that its parts came from."""
    make_paths_absolute(raw, folder)
    parent = raw.pop("extends", None)
    if not isinstance(parent, str | None):
        raise JobError(f"{origin}: extends should be the path of one job file")
    base, folders = (
        ({}, []) if parent is None else _read_chain(Path(absolute(parent, folder)), chain)
    )
    with blaming(origin):
        _remove_fields(base, raw)
    return inherit(base, raw, keeps_sources="sources" not in raw), [str(folder), *folders]


def _remove_fields(base: Raw, child: Raw) -> None:
    """Carry out `fields.NAME = false`."""
    fields = child.get("fields")
    for name in [n for n, f in fields.items() if f is False] if isinstance(fields, dict) else []:
        inherited = base["fields"] if isinstance(base.get("fields"), dict) else {}
        if name not in inherited:
            raise JobError(
                f"fields.{name} = false removes an inherited field, but there is no such; "
                f"{hint(name, inherited) if inherited else 'leave it out'}"
            )
        del child["fields"][name]
        remove_field(base, name)
        if not (base.get("fields") or child["fields"]):
            raise JobError(f"fields.{name} = false removes the last field; keep one")


def _read(path: Path) -> Raw:
    try:
        with path.open("rb") as file:
            content = file.read(JOB_BYTES_MAX + 1)
        if len(content) > JOB_BYTES_MAX:
            raise JobError(f"{path} is over {JOB_BYTES_MAX >> 20} MiB, too large for a job file")
        return tomllib.loads(content.decode("utf-8-sig"))
    except OSError as fault:
        raise JobError(f"cannot read the job file {path}: {fault.strerror}") from None
    except UnicodeDecodeError:
        raise JobError(f"{path} is not UTF-8 text; a job file is TOML, saved as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as fault:
        raise JobError(f"{path} is not valid TOML: {fault}") from None
