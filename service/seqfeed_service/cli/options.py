"""Arguments that several commands take."""

from pathlib import Path
from typing import Annotated

import typer
from pydantic import ByteSize, TypeAdapter, ValidationError

from seqfeed.errors import Error

Jobs = Annotated[
    list[Path],
    typer.Argument(metavar="JOB...", help="Each job file gives one stream.", show_default=False),
]
JobFile = Annotated[
    Path, typer.Argument(metavar="JOB", help="This job file is read.", show_default=False)
]
Set = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="KEY=VALUE",
        help="Override one key of the job, as in batch.max_tokens=8192. The value is TOML, a bare "
        "word is text, and null removes the key. Repeat the option for more keys.",
        show_default=False,
    ),
]
Address = Annotated[
    str, typer.Argument(metavar="ADDRESS", help="The service listens at this address.")
]
Workers = Annotated[
    int | None,
    typer.Option(
        min=1,
        metavar="N",
        help="Run this many worker processes.",
        show_default="one a core, 16 at most",
    ),
]
CacheFolder = Annotated[
    Path | None,
    typer.Option(
        "--cache",
        metavar="DIR",
        help="Keep prepared data in this folder.",
        show_default="$SEQFEED_CACHE, or the user's cache folder",
    ),
]
CacheSize = Annotated[
    str | None,
    typer.Option(
        "--cache-size",
        metavar="SIZE",
        help="Limit the cache to this size, such as 50GB. It remembers the limit, and first "
        "removes what was least recently used.",
        show_default=False,
    ),
]
SharedCacheOption = Annotated[
    str | None,
    typer.Option(
        "--shared-cache",
        metavar="DIR_OR_URL",
        help="Use a second cache that all nodes reach. What one has built, the others copy.",
        show_default="$SEQFEED_SHARED_CACHE, or none",
    ),
]
KeyFile = Annotated[
    Path | None,
    typer.Option(
        "--key-file",
        metavar="FILE",
        help="Encrypt with this key from `seqfeed keygen`. Only those who hold the same key are "
        "admitted.",
        show_default=False,
    ),
]
Order = Annotated[
    str | None,
    typer.Option(
        "--order",
        metavar="ORDER",
        help="Read in this order, such as stored.",
        show_default="the job's",
    ),
]
PerStep = Annotated[
    int | None,
    typer.Option(
        min=1, metavar="N", help="Put this many batches in a step.", show_default="the job's, or 1"
    ),
]
State = Annotated[
    Path | None,
    typer.Option(
        "--state",
        metavar="FILE",
        help="Start at the state that is saved in this JSON file.",
        show_default=False,
    ),
]
Step = Annotated[
    int | None,
    typer.Option("--step", min=0, metavar="N", help="Start at this step.", show_default=False),
]
Ids = Annotated[bool, typer.Option("--ids", help="Give token ids in place of decoded text.")]


def parse_size(flag: str, text: str) -> int:
    try:
        return int(TypeAdapter(ByteSize).validate_python(text))
    except ValidationError:
        raise Error(f"{flag} is {text!r}; write a size such as 500MB or 2GiB") from None


def parse_cache_size(text: str | None) -> int | None:
    return None if text is None else parse_size("--cache-size", text)


def absolute(path: Path | None) -> Path | None:
    return path and path.expanduser().absolute()
