"""`seqfeed cat`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from seqfeed.errors import Error
from seqfeed_service.cli.options import (
    CacheFolder,
    Ids,
    JobFile,
    Order,
    PerStep,
    Set,
    State,
    Step,
    absolute,
)
from seqfeed_service.inspect.output import standard_output


def cat(
    job: JobFile,
    overrides: Set = None,
    fields: Annotated[
        list[str] | None,
        typer.Option(
            "--field",
            metavar="NAME",
            help="Write this field as a column. Repeat the option for more.",
            show_default="all",
        ),
    ] = None,
    epoch: Annotated[
        int | None,
        typer.Option(min=0, metavar="N", help="Start at this epoch.", show_default="0"),
    ] = None,
    state: State = None,
    step: Step = None,
    save_state: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Keep the position here, and go on from it if the file exists.",
            show_default=False,
        ),
    ] = None,
    allow_changes: Annotated[
        bool,
        typer.Option("--allow-changes", help="Go on from --save-state under a changed job."),
    ] = False,
    epochs: Annotated[
        int,
        typer.Option(min=0, metavar="N", help="Write this many epochs. With 0, there is no end."),
    ] = 1,
    header: Annotated[
        bool, typer.Option("--header", help="Start with a line of the fields' names.")
    ] = False,
    raw: Annotated[
        bool,
        typer.Option("--raw", help="Write the text as the transforms leave it, never tokenized."),
    ] = False,
    pieces: Annotated[
        bool, typer.Option("--pieces", help="Write the tokens, with spaces between them.")
    ] = False,
    ids: Ids = False,
    workers: Annotated[
        int | None,
        typer.Option(
            min=1, metavar="N", help="Run this many worker processes.", show_default="none"
        ),
    ] = None,
    order: Order = None,
    per_step: PerStep = None,
    cache: CacheFolder = None,
) -> None:
    """Write the examples as TSV to standard output, for a trainer that reads a pipe."""
    from seqfeed.net.protocol import ReaderSpec
    from seqfeed_service.inspect.pipe import open_job, saving_state, write_batches
    from seqfeed_service.inspect.start import Start, go_on
    from seqfeed_service.inspect.tsv import Style, TsvWriter
    from seqfeed_service.job.resolve import resolve

    styles: dict[Style, bool] = {"raw": raw, "pieces": pieces, "ids": ids}
    style, *others = [name for name, is_asked in styles.items() if is_asked] or ["decoded"]
    if others:
        raise Error(f"--{style} and --{others[0]} both say how to write tokens; keep one")
    if allow_changes and not save_state:
        raise Error("--allow-changes is for going on from --save-state, which is not given")
    terminal, start, fields = sys.stdout.isatty(), Start.of(epoch, state, step), fields or []
    save_state = absolute(save_state)
    saved = Start.of(None, save_state, None) if save_state and save_state.exists() else None
    spec = ReaderSpec(None, 0, 1, per_step or (saved or start).per_step, order)
    resolved = resolve(job, overrides)
    with (
        standard_output() as write,
        open_job(resolved, cache, spec, workers, fields if raw else None) as (loader, job_fields),
    ):
        if epochs or not saved:  # The epochs count from the first run's start.
            start.go(loader)
        stop_epoch = loader.epoch + epochs if epochs else None
        if saved and saved.state and save_state:
            go_on(loader, saved.state, save_state, stop_epoch, allow_changes=allow_changes)
        writer = TsvWriter(job_fields, fields, style, terminal=terminal)
        with saving_state(save_state, loader) as note_written:
            write_batches(loader, writer, write, note_written, stop_epoch, header)
