"""Writes the job file, with paths that are right from its folder, and says what it assumes."""

import os
import re
import shlex
import textwrap
from functools import partial
from pathlib import Path

import numpy as np

from seqfeed.errors import DataError, Error, JobError, readable
from seqfeed_service.files.remote import is_url
from seqfeed_service.init.corpus import Request
from seqfeed_service.init.drafting import Drafted, draft_job
from seqfeed_service.job.schema import is_tokenizer_file

_WIDTH = 100
# Errors name the keys of a job file. Before there is one, this is what a user can do.
_FLAGS = {
    "set encoding": "set --encoding",
    "check encoding": "check --encoding",
    "set encoding = ": "set --encoding ",
    "try encoding = ": "try --encoding ",
    'set on_error = "skip"': "give --skip-bad-records",
    "unless the field sets root": "or from the folder in which init runs",
}


def write_first_job(
    files: list[str], out: Path, tokenizer: str | None, encoding: str | None, skips_bad: bool
) -> str:
    """Write a job that has run on the files, and return the report for the user."""
    out = Path(os.path.expanduser(out))
    if os.path.lexists(out):
        raise Error(
            f"{out} is there already, and init overwrites nothing; name a new one with --out"
        )
    if "" in files:
        raise JobError("an empty name stands for no file; name files, folders, globs or URLs")
    if tokenizer and is_tokenizer_file(tokenizer):
        tokenizer = _absolute(tokenizer)
    request = Request(
        list(map(_absolute, files)), _absolute(str(out)), tokenizer, encoding, skips_bad
    )
    try:
        drafted = draft_job(request)
    except (JobError, DataError) as fault:
        keys = "|".join(sorted(_FLAGS, key=len, reverse=True))
        cause = re.sub(keys, lambda key: _FLAGS[key[0]], str(fault))
        raise type(fault)(f"no job was written: {cause}") from None
    except OSError as fault:
        raise DataError(f"no job was written: {fault}") from None
    heading = " ".join([f"This job reads {drafted.kind.value}.", *drafted.left_out])
    toml = drafted.draft.as_toml(heading, partial(_from_folder, os.path.realpath(out.parent)))
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with out.open("x", encoding="utf-8") as file:
            file.write(toml.text)
    except OSError as fault:
        raise Error(f"cannot write {out}: {fault.strerror}") from None
    return _report(out, drafted, toml.assumed)


def _absolute(path: str) -> str:
    """Links stay in the path, unless a `..` follows one, which leads up from where it points."""
    if is_url(path):
        return path
    parts = Path(os.getcwd(), os.path.expanduser(path)).parts
    last_up = max((number for number, part in enumerate(parts) if part == ".."), default=0)
    return str(Path(*parts[: last_up + 1]).resolve().joinpath(*parts[last_up + 1 :]))


def _from_folder(folder: str, path: str) -> str:
    """Make a path relative if it is likely to move with the job, as in one project's folders."""
    here = os.getcwd()
    is_near = Path(path).is_relative_to(here) and Path(folder).is_relative_to(here)
    if is_url(path) or not (is_near or Path(path).is_relative_to(folder)):
        return path
    relative = os.path.relpath(path, folder)
    is_misread = relative.startswith("~") or not is_tokenizer_file(relative)
    return f"./{relative}" if is_misread else relative


def _report(out: Path, drafted: Drafted, assumed: list[tuple[int, str]]) -> str:
    outcome, name = drafted.outcome, _as_argument(str(out))
    extent = f"all {outcome.records:,}" if outcome.is_whole else f"a sample of {outcome.records:,}"
    changes = [f"{count:,} dropped ({why})" for why, count in outcome.dropped.items() if count]
    changes += [f"{outcome.cropped:,} cropped"] * bool(outcome.cropped)
    ran = f"It ran on {extent} records" + f", with {', '.join(changes)}" * bool(changes)
    lines = [f"Wrote {name}, which reads {drafted.kind.value}.", *_wrapped(f"{ran}.", "")]
    lines += ["", "Its first batch:" if outcome.is_whole else "A batch of that sample:"]
    for field, shape in outcome.shapes.items():
        lines += _wrapped(f"{field!r} is {shape}{_details(drafted, field)}.")
    sections = {
        "It assumes:": [f"Line {number}: {text}" for number, text in assumed] + drafted.left_out,
        "A run will warn:": outcome.warnings,
    }
    for title, sentences in sections.items():
        lines += ["", title] * bool(sentences) + [row for s in sentences for row in _wrapped(s)]
    return "\n".join([*lines, "", "Next, look at its batches:", f"  seqfeed peek {name}", ""])


def _details(drafted: Drafted, field: str) -> str:
    if (lengths := drafted.outcome.lengths.get(field)) is None:
        return ""
    figures = np.median(lengths), lengths.max()
    if rate := drafted.draft.fields[field].get("sample_rate"):
        median, longest = (f"{each / rate.value:,.1f} s" for each in figures)
    else:
        median, longest = (f"{each:,.0f}" for each in figures)
    has_tokenizer = "tokenizer" in drafted.draft.fields[field]
    vocabulary = f", from a vocabulary of {drafted.vocabulary:,}" * has_tokenizer
    return f"{vocabulary}. The median length is {median}, and the greatest {longest}"


def _wrapped(text: str, indent: str = "  ") -> list[str]:
    wrapper = textwrap.TextWrapper(_WIDTH, indent, indent * 2)
    wrapper.break_long_words = wrapper.break_on_hyphens = False
    return wrapper.wrap(readable(text))


def _as_argument(path: str) -> str:
    """Quote a path for a shell, with no character that a terminal would obey."""
    path = f"./{path}" if path.startswith(("-", "~")) else path
    if path.isprintable():
        return shlex.quote(path)
    escaped = (
        chr(b) if 32 <= b < 127 and b not in b"'\\" else f"\\{b:03o}" for b in os.fsencode(path)
    )
    return f"$'{''.join(escaped)}'"
