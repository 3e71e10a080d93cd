"""The `seqfeed` command. Each subcommand is a module, which imports its heavy parts when run."""

import logging
import sys
from typing import Annotated

import typer

from seqfeed.errors import Error, printable
from seqfeed.version import VERSION
from seqfeed_service.cli import demo, prepare, serve, status, worker

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (serve.serve, worker.worker, prepare.prepare, status.status, demo.demo):
    app.command()(command)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"seqfeed {VERSION}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Length-sorted, padded batches for any number of trainers, in one repeatable order."""


class _Printable(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))


def main() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Printable("%(asctime)s %(message)s", "%H:%M:%S"))
    log = logging.getLogger("seqfeed_service")
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        app(prog_name="seqfeed")
    except Error as fault:
        sys.exit(f"seqfeed: {fault}")
