"""`seqfeed keygen`."""

from pathlib import Path
from typing import Annotated

import typer

from seqfeed.errors import printable
from seqfeed.net.auth import Key, write_key


def keygen(
    file: Annotated[
        Path,
        typer.Argument(
            metavar="FILE", help="The key is written to this new file.", show_default=False
        ),
    ],
) -> None:
    """Make a key for a service, its workers and its trainers to share."""
    write_key(Key.generate(), file)
    print(printable(f"wrote {file}; give it to commands as --key-file, and to Python as key_file="))
