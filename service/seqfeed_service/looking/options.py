"""Arguments that the three commands share."""

from pathlib import Path
from typing import Annotated

import typer

JobFile = Annotated[Path, typer.Argument(metavar="JOB", help="A job file.", show_default=False)]
Order = Annotated[
    str | None,
    typer.Option("--order", metavar="ORDER", help="Such as stored.", show_default="the job's"),
]
PerStep = Annotated[
    int | None,
    typer.Option(min=1, metavar="N", help="Batches in a step.", show_default="the job's, or 1"),
]
Ids = Annotated[bool, typer.Option("--ids", help="Token ids in place of decoded text.")]
