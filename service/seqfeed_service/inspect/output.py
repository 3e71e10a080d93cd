"""Standard output, which may be a terminal, or a pipe that its reader closes."""

import os
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout

from seqfeed.errors import Error, printable


def one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n")


@contextmanager
def standard_output() -> Iterator[Callable[[str], None]]:
    """Give a function that writes UTF-8. If the pipe's reader closes it, the block ends quietly."""
    stream = sys.stdout.buffer

    def write(text: str) -> None:
        try:
            stream.write(text.encode(errors="backslashreplace"))
            stream.flush()
        except OSError as fault:
            # Python flushes once more as it exits.
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
            if isinstance(fault, BrokenPipeError):
                raise _Closed from None
            raise Error(f"cannot write to standard output: {fault.strerror}") from None

    try:
        yield write
    except _Closed:
        return


@contextmanager
def messages_to_standard_error() -> Iterator[None]:
    """Meanwhile, warnings and what the user's functions print go to standard error."""
    with redirect_stdout(sys.stderr), warnings.catch_warnings():
        warnings.showwarning = _show_warning
        yield


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    print(f"seqfeed: {one_line(str(message))}", file=sys.stderr)


class _Closed(Exception):
    pass
