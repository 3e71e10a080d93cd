"""`seqfeed cat`."""

import sys
from itertools import count
from typing import Annotated

import typer

from seqfeed_service.cli.options import CacheFolder, Ids, JobFile, Order, PerStep, State, Step
from seqfeed_service.inspect.output import standard_output


def cat(
    job: JobFile,
    fields: Annotated[
        list[str] | None,
        typer.Option(
            "--field", metavar="NAME", help="A column; repeat it for more.", show_default="all"
        ),
    ] = None,
    epoch: Annotated[
        int | None,
        typer.Option(min=0, metavar="N", help="The epoch to start at.", show_default="0"),
    ] = None,
    state: State = None,
    step: Step = None,
    epochs: Annotated[int, typer.Option(min=0, metavar="N", help="How many; 0 for no end.")] = 1,
    header: Annotated[bool, typer.Option("--header", help="Start with the names.")] = False,
    ids: Ids = False,
    order: Order = None,
    per_step: PerStep = None,
    cache: CacheFolder = None,
) -> None:
    """Write the examples as TSV to standard output, for a trainer that reads a pipe."""
    from seqfeed_service.inspect.start import Start
    from seqfeed_service.inspect.tsv import TsvWriter
    from seqfeed_service.inspect.view import open_view

    terminal, start = sys.stdout.isatty(), Start.of(epoch, state, step)
    per_step = per_step or start.per_step
    with standard_output() as write, open_view(job, cache, order, per_step) as view:
        writer = TsvWriter(view, fields or [], ids=ids, terminal=terminal)
        start.go(view.loader)
        for _ in range(epochs) if epochs else count():
            for batch in view.loader:
                write((writer.header(batch) if header else "") + "".join(writer.lines(batch)))
                header = False
            if view.loader.finished:
                break
