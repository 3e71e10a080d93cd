"""Ctrl-C at a chosen point of seqfeed's code, and at any moment by a real signal."""

import gc
import signal
import sys
from contextlib import contextmanager


class interrupt_at:
    """Raises KeyboardInterrupt before the line or call of this number, if so many are run.

    It is a class, since the lines of `contextlib` count, and must not be run on its own behalf.
    """

    def __init__(self, point, packages=("seqfeed", "threading", "contextlib", "weakref")):
        self.left, self.packages = point, packages

    def __enter__(self):
        sys.settrace(self.trace)

    def __exit__(self, *_):
        sys.settrace(None)

    def trace(self, frame, event, _):
        if frame.f_globals.get("__name__", "").partition(".")[0] not in self.packages:
            return None
        if event in ("call", "line"):
            self.left -= 1
            if self.left == -1:
                raise KeyboardInterrupt
        return self.trace


@contextmanager
def interrupts_every(seconds):
    """Gives a list of those raised. Only calls into seqfeed are hit, so the test's own loop is not.

    It counts the process's CPU time, since pytest's timeout has the wall clock's signal.
    """
    raised = []

    def handle(_, frame):
        while frame:
            if frame.f_globals.get("__name__", "").startswith("seqfeed."):
                raised.append(frame.f_code.co_name)
                raise KeyboardInterrupt
            frame = frame.f_back

    def on_unraisable(unraisable):
        # Python drops an interrupt that lands while pyzmq frees a message, and reports it here.
        if unraisable.exc_type is not KeyboardInterrupt:
            hook(unraisable)

    hook, sys.unraisablehook = sys.unraisablehook, on_unraisable
    before = signal.signal(signal.SIGPROF, handle)
    gc.disable()  # Python cannot raise out of the collector's callbacks, and Hypothesis sets one.
    signal.setitimer(signal.ITIMER_PROF, seconds, seconds)
    try:
        yield raised
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, before)
        sys.unraisablehook = hook
        gc.enable()
