"""The `seqfeed` command. Each subcommand is the function of its name, in the module of its name.

All of them are imported at every start, so they import slow libraries only when run.
"""

import logging
import pkgutil
import sys
from contextlib import suppress
from importlib import import_module
from typing import Annotated

import typer

from seqfeed.errors import Error, printable
from seqfeed.version import VERSION
from seqfeed_service import cli

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _module in pkgutil.iter_modules(cli.__path__):
    if _module.name not in ("main", "options"):
        app.command()(getattr(import_module(f"{cli.__name__}.{_module.name}"), _module.name))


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
    """Serve length-sorted, padded batches to any number of trainers, in one repeatable order."""


class _Printable(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))


class _ToStandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # sys.stderr is looked up each time: a progress bar replaces it, to keep lines above itself.
        with suppress(OSError):
            print(self.format(record), file=sys.stderr, flush=True)


def main() -> None:
    handler = _ToStandardError()
    handler.setFormatter(_Printable("%(asctime)s %(message)s", "%H:%M:%S"))
    log = logging.getLogger("seqfeed_service")
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        app(prog_name="seqfeed")
    except Error as fault:
        sys.exit(f"seqfeed: {fault}")
