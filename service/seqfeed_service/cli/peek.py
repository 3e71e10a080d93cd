"""`seqfeed peek`."""

from itertools import islice
from typing import Annotated

import typer

from seqfeed_service.cli.options import CacheFolder, Ids, JobFile, Order, PerStep, Set, State, Step
from seqfeed_service.inspect.output import standard_output


def peek(
    job: JobFile,
    overrides: Set = None,
    batches: Annotated[int, typer.Option(min=1, metavar="N", help="Show this many batches.")] = 2,
    rows: Annotated[
        int, typer.Option(min=0, metavar="N", help="Show this many rows of each batch.")
    ] = 4,
    epoch: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Look at this epoch.", show_default="0")
    ] = None,
    state: State = None,
    step: Step = None,
    ids: Ids = False,
    full: Annotated[bool, typer.Option("--full", help="Do not shorten long values.")] = False,
    order: Order = None,
    per_step: PerStep = None,
    cache: CacheFolder = None,
) -> None:
    """Show batches as a trainer gets them, decoded, with their padding and their records."""
    from seqfeed_service.inspect.preview import Preview
    from seqfeed_service.inspect.start import Start
    from seqfeed_service.inspect.view import open_view
    from seqfeed_service.job.resolve import resolve

    start = Start.of(epoch, state, step)
    per_step = per_step or start.per_step
    resolved = resolve(job, overrides)
    with standard_output() as write, open_view(resolved, cache, order, per_step) as view:
        preview = Preview(view, rows, ids=ids, full=full)
        start.go(view.loader)
        for batch in islice(view.loader, batches):
            write("".join(f"{line}\n" for line in preview.lines(batch)))
