"""`seqfeed inspect`."""

import json
from typing import Annotated

import typer

from seqfeed_service.cli.options import CacheFolder, JobFile, Order, PerStep, Set
from seqfeed_service.inspect.output import one_line, standard_output
from seqfeed_service.inspect.prose import report_lines


def inspect(
    job: JobFile,
    overrides: Set = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the report as JSON.")] = False,
    steps: Annotated[
        int | None,
        typer.Option(
            min=0,
            metavar="N",
            help="Measure this many steps. With 0, measure the whole epoch.",
            show_default="up to 100,000 examples or 256 MiB",
        ),
    ] = None,
    order: Order = None,
    per_step: PerStep = None,
    cache: CacheFolder = None,
) -> None:
    """Measure counts, drops, lengths, padding, the mix, and how well the data is shuffled."""
    from seqfeed_service.inspect.report import make_report
    from seqfeed_service.inspect.view import open_view
    from seqfeed_service.job.resolve import resolve

    resolved = resolve(job, overrides)
    with standard_output() as write, open_view(resolved, cache, order, per_step) as view:
        report = make_report(view, steps)
        if as_json:
            write(json.dumps(report, indent=2) + "\n")
        else:
            write("".join(f"{one_line(line)}\n" for line in report_lines(report)))
