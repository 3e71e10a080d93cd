"""Reads a shell command that only decodes a recording as that recording. Nothing is ever run.

Kaldi's wav.scp and Lhotse's sources may hold commands. A word that is not known here could change
what is heard, so a command that has one is refused.
"""

import posixpath
import re
import shlex
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache

from seqfeed.errors import printable
from seqfeed_service.formats.common.rowwise import BadRecord
from seqfeed_service.formats.excerpt import Excerpt
from seqfeed_service.job.schema import SAMPLE_RATE_MAX

_CHARACTERS_MAX = 8192
_PIPES = ("-", "pipe:", "pipe:0", "pipe:1", "/dev/stdin", "/dev/stdout")
_QUOTED = re.compile(r"'[^']*'|\"[^\"$`\\]*\"")
_OF_THE_SHELL = re.compile(r"[$`;&<>()*?\[{~#\\]")
_QUIET = re.compile(r"\s2>\s*/dev/null(?=\s|\||$)")
_STAGE = re.compile(r"(?:'[^']*'|\"[^\"]*\"|[^|])+")

# For each program, the options that are allowed, with the pattern of a value if they take one.
_Options = dict[str, str | None]
_RATE = r"[0-9]{1,7}|[0-9]{1,3}(\.[0-9]{1,3})?k"
_FLAC: _Options = dict.fromkeys(
    ("-c", "-d", "-s", "-f", "--stdout", "--decode", "--silent", "--totally-silent", "--force")
)
_SPH2PIPE: _Options = {"-f": "wav|rif", "-p": None, "-c": "[12]"}
_SOX_INPUT: _Options = {
    **dict.fromkeys(("-q", "-R", "-D", "-V0", "-V1", "--no-dither")),
    "-t": "wav|flac|sph|nist|mp3|ogg|vorbis|opus|aiff",
}
_SOX_OUTPUT: _Options = _SOX_INPUT | {
    "-t": "wav|wavpcm",
    "-r": _RATE,
    "-c": "1",
    "-b": "16|24|32",
    "-e": "signed(-integer)?",
}
_FFMPEG_INPUT: _Options = {
    **dict.fromkeys(("-nostdin", "-hide_banner", "-y", "-vn")),
    **dict.fromkeys(("-threads", "-loglevel", "-v"), r"\w+"),
}
_FFMPEG_OUTPUT: _Options = _FFMPEG_INPUT | {
    **dict.fromkeys(("-acodec", "-c:a"), "pcm_s16le"),
    "-f": "wav",
    "-ar": _RATE,
    "-ac": "1",
    "-ab": r"\w+",  # A bit rate means nothing for WAV, but ESPnet's recipes give one.
    "-map_channel": r"0\.0\.[0-9]{1,3}",
}


class _NotPlain(Exception):
    """It holds the word or the reason."""


@lru_cache(maxsize=1024)
def decoded_by(command: str) -> Excerpt:
    """Return what the command, without its last `|`, would write. It may raise BadRecord."""
    try:
        first, *later = map(_stage, _stages(command))
        if first.path in _PIPES:
            raise _NotPlain("it names no file")
        for stage in later:
            # Resampling twice is not the same as once, and a second choice of channel is a mistake.
            is_twice = first.rate and stage.rate not in (None, first.rate)
            if stage.path not in _PIPES or stage.channel is not None or is_twice:
                raise _NotPlain("its pipeline does more than decode")
            first = replace(first, rate=stage.rate or first.rate)
    except _NotPlain as fault:
        advice = "for speed perturbation, use the plain folder and the field's speeds"
        raise BadRecord(
            f"its recording is the command `{printable(command.strip()[:200])}`, and commands are "
            f"never run. Only one that just decodes a file is read as that file, but {fault}; "
            + (advice if " speed " in command else "write its output to a file, and name that")
        ) from None
    return first


def _stages(command: str) -> Iterator[list[str]]:
    if len(command) > _CHARACTERS_MAX:
        raise _NotPlain("it is too long")
    command = _QUIET.sub("", command)
    bare = _QUOTED.sub("", command)
    if found := _OF_THE_SHELL.search(bare) or re.search(r"""\|\||['"]""", bare):
        raise _NotPlain(f"it has the shell's {found[0]}")
    for stage in _STAGE.findall(command) or [""]:
        yield shlex.split(stage) if bare != command else stage.split()


def _stage(words: list[str]) -> Excerpt:
    program = posixpath.basename(words[0]) if words else ""
    if program not in _PROGRAMS:
        raise _NotPlain(f"{program[:40]!r} is none of {', '.join(_PROGRAMS)}")
    return _PROGRAMS[program](words[1:])


def _parse(words: list[str], allowed: _Options) -> tuple[dict[str, str], list[str]]:
    """Return the options with their values, and the other words."""
    options, others, rest = {}, [], iter(words)
    for word in rest:
        if word == "-" or not word.startswith("-"):
            others.append(word)
            continue
        pattern = allowed.get(word)
        value = next(rest, "") if pattern else ""
        if word not in allowed or word in options or not re.fullmatch(pattern or "", value):
            raise _NotPlain(f"it has {f'{word} {value}'.strip()[:40]!r}")
        options[word] = value
    return options, others


def _only(words: list[str]) -> str:
    if len(words) != 1 or not words[0]:
        raise _NotPlain(f"it has {words[1][:40]!r}" if len(words) > 1 else "it names no file")
    return words[0]


def _to_pipe(words: list[str]) -> None:
    if _only(words) not in _PIPES:
        raise _NotPlain(f"it has {words[0][:40]!r}")


def _rate(word: str | None) -> int | None:
    if word is None:
        return None
    rate = round(float(word[:-1]) * 1000) if word.endswith("k") else int(word)
    if not 0 < rate <= SAMPLE_RATE_MAX:
        raise _NotPlain(f"its rate is {word}")
    return rate


def _cat(words: list[str]) -> Excerpt:
    return Excerpt(_only(_parse(words, {})[1]))


def _flac(words: list[str]) -> Excerpt:
    apart = ([f"-{c}" for c in w[1:]] if re.fullmatch("-[cdsf]+", w) else [w] for w in words)
    options, paths = _parse([word for each in apart for word in each], _FLAC)
    if not options.keys() & {"-d", "--decode"}:
        raise _NotPlain("it lacks -d")
    return Excerpt(_only(paths))


def _sph2pipe(words: list[str]) -> Excerpt:
    options, paths = _parse(words, _SPH2PIPE)
    return Excerpt(_only(paths), channel=int(options["-c"]) - 1 if "-c" in options else None)


def _sox(words: list[str]) -> Excerpt:
    """An option belongs to the file after it, and effects follow the output."""
    at = 0
    while at < len(words) and words[at] in _SOX_INPUT:
        at += 2 if _SOX_INPUT[words[at]] else 1
    path = _only(_parse(words[: at + 1], _SOX_INPUT)[1])
    options, outputs = _parse(words[at + 1 :], _SOX_OUTPUT)
    _to_pipe(outputs)
    return Excerpt(path, rate=_rate(options.get("-r")))


def _ffmpeg(words: list[str]) -> Excerpt:
    at = words.index("-i") if "-i" in words else len(words)
    path = _only(_parse(words[:at], _FFMPEG_INPUT)[1] + words[at + 1 : at + 2])
    options, outputs = _parse(words[at + 2 :], _FFMPEG_OUTPUT)
    _to_pipe(outputs)
    channel = int(options["-map_channel"][4:]) if "-map_channel" in options else None
    return Excerpt(path, channel=channel, rate=_rate(options.get("-ar")))


_PROGRAMS: dict[str, Callable[[list[str]], Excerpt]] = {
    "cat": _cat,
    "ffmpeg": _ffmpeg,
    "flac": _flac,
    "sox": _sox,
    "sph2pipe": _sph2pipe,
}
