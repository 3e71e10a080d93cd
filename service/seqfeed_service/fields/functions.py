"""Finds and calls the user's functions."""

import inspect
import re
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

from seqfeed.errors import JobError
from seqfeed_service.basics.activity import activity
from seqfeed_service.fields.context import Context
from seqfeed_service.fields.modules import JobModule
from seqfeed_service.job.scope import BUILT_INS

Example = dict[str, Any]
_OWN_MODULES = re.compile(r"(seqfeed_service\.fields|importlib|ast)(\..*)?")


class Raised(Exception):
    """The user's function failed. The message has its name and traceback."""


class Subjects(NamedTuple):
    """A message names an example by `start`, and then its number."""

    start: str
    numbers: Sequence[int]


class UserFunction:
    def __init__(
        self,
        call: str,
        folders: Sequence[str],
        args: Mapping[str, Any],
        positional: int = 2,
        version: object = None,
    ) -> None:
        self.call = call
        self._args = args
        module_name, _, path = (BUILT_INS[call].call if call in BUILT_INS else call).partition(":")
        activity.doing(f"the import of {call}")
        try:
            self._home = JobModule(module_name, folders, version)
        except ModuleNotFoundError as fault:
            raise JobError(f"cannot import {call}: {fault}, here or in {folders[0]}") from None
        except (Exception, SystemExit) as fault:
            raise JobError(f"cannot import {call}:\n{_traceback(fault)}") from None
        finally:
            activity.doing("")
        try:
            self._function: Callable[..., Any] = reduce(getattr, path.split("."), self._home.module)  # type: ignore[assignment]
            inspect.signature(self._function).bind(*[None] * positional, **args)
        except (AttributeError, TypeError) as fault:
            raise JobError(
                f"cannot call {call} with {positional} arguments and args: {fault}"
            ) from None
        except ValueError:
            pass  # A compiled function may have no signature to check.
        self.code_digest = self._home.code_digest

    def __call__(self, subject: str, *arguments: object) -> Any:
        """`subject` names the example, should the call kill or hang the process."""
        activity.doing(f"{self.call} on {subject}")
        try:
            with self._home:
                return self._function(*arguments, **self._args)
        except (Exception, SystemExit) as fault:
            raise self._explained(subject, fault) from None
        finally:
            activity.doing("")

    def on_each(
        self,
        examples: Iterable[object],
        contexts: Iterable[Context],
        subjects: Subjects,
        on_fault: Callable[[int, Raised], None],
    ) -> list[Example | None]:
        """None stays None, and so becomes an example that fails, unless `on_fault` raises."""
        results: list[Example | None] = [None] * len(subjects.numbers)
        function = partial(self._function, **self._args) if self._args else self._function
        numbers = activity.doing_each(f"{self.call} on {subjects.start}", subjects.numbers)
        calls = enumerate(zip(examples, contexts, numbers, strict=True))
        try:
            with self._home:
                for at, (example, context, number) in calls:
                    if example is None:
                        continue
                    try:
                        result = function(example, context)
                    except (Exception, SystemExit) as fault:
                        on_fault(at, self._explained(f"{subjects.start}{number}", fault))
                        continue
                    if result is None or isinstance(result, dict):
                        results[at] = result
                    else:
                        why = f"returned a {type(result).__name__}, where a dict is needed"
                        on_fault(at, Raised(f"{self.call} {why}"))
        finally:
            activity.doing("")
        return results

    def _explained(self, subject: str, fault: BaseException) -> Raised:
        """Raises what may pass if tried again, since that is never skipped as a bad record."""
        if isinstance(fault, MemoryError):
            raise fault
        if isinstance(fault, OSError) and fault.errno:
            raise OSError(fault.errno, f"{self.call} on {subject}:\n{_traceback(fault)}") from None
        return Raised(f"{self.call} raised an error:\n{_traceback(fault)}")


def _traceback(fault: BaseException) -> str:
    """From the user's own first frame on."""
    frames = fault.__traceback__
    while frames and _OWN_MODULES.fullmatch(frames.tb_frame.f_globals.get("__name__", "")):
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(fault), fault, frames)).rstrip()
