"""`seqfeed demo`."""

import tempfile
from pathlib import Path
from typing import Annotated

import typer

from seqfeed.errors import Error, printable


def demo(
    keep: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Leave the data and job file in this new folder."),
    ] = None,
) -> None:
    """Run a service, two workers and two trainers on data that it makes itself."""
    from seqfeed_service.demo.run import run_demo

    if keep:
        try:
            keep.mkdir(parents=True)
        except OSError as fault:
            cause = f"cannot make {keep}: {fault.strerror}"
            raise Error(f"--keep needs a new folder; {cause}") from None
    with tempfile.TemporaryDirectory(prefix="seqfeed-demo-") as scratch:
        run_demo(keep or Path(scratch), Path(scratch, "cache"))
    if keep:
        print(printable(f"\nThe job is {keep / 'train.toml'}."))
