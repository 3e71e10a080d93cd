"""Runs a call on a thread of its own."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

ResultT = TypeVar("ResultT")


def in_background(call: Callable[[], ResultT]) -> Future[ResultT]:
    """Start `call`. Unlike an executor's thread, one that hangs does not keep Python running."""
    future = Future[ResultT]()

    def run() -> None:
        try:
            future.set_result(call())
        except BaseException as fault:
            future.set_exception(fault)

    threading.Thread(target=run, name="seqfeed-background", daemon=True).start()
    return future
