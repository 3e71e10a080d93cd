"""Finds and calls the user's functions."""

import inspect
import traceback
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, reduce
from typing import Any

import numpy as np

from seqfeed.errors import JobError
from seqfeed_service.basics.activity import activity
from seqfeed_service.basics.keyed import digest
from seqfeed_service.fields.modules import JobModule
from seqfeed_service.fields.source import SourceFields
from seqfeed_service.fields.tokenizers.base import Tokenizer
from seqfeed_service.job.scope import BUILT_INS

Example = dict[str, Any]


class Context:
    """What a function knows of the example that it is given."""

    def __init__(self, fields: SourceFields, id_: int, pass_number: int, seed: object) -> None:
        self.source = fields.scope.name
        self.id = id_
        self.pass_number = pass_number
        self._fields = fields
        self._seed = seed

    @cached_property
    def rng(self) -> np.random.Generator:
        """Its draws depend on the job and the example, never on the worker."""
        return np.random.Generator(np.random.PCG64(int.from_bytes(digest(self._seed))))

    def tokenizer(self, field: str) -> Tokenizer:
        return self._fields.tokenizer(field)

    def sample_rate(self, field: str) -> int:
        rate = self._fields.coder(field).field.sample_rate or self._fields.sample_rates.get(field)
        if rate is None:
            raise LookupError(f"field {field!r} is not audio of one rate; set its sample_rate")
        return rate


class Raised(Exception):
    """The user's function failed. The message has its name and traceback."""


class UserFunction:
    def __init__(
        self, call: str, folders: Sequence[str], args: Mapping[str, Any], positional: int = 2
    ) -> None:
        self.call = call
        self._args = args
        module_name, _, path = (BUILT_INS[call].call if call in BUILT_INS else call).partition(":")
        try:
            self._home = JobModule(module_name, folders)
        except ModuleNotFoundError as fault:
            raise JobError(f"cannot import {call}: {fault}, here or in {folders[0]}") from None
        except (Exception, SystemExit) as fault:
            raise JobError(f"cannot import {call}:\n{_traceback(fault)}") from None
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
        except MemoryError:
            raise
        except (Exception, SystemExit) as fault:
            if isinstance(fault, OSError) and fault.errno:
                # An I/O fault may pass, so it is retried, and never skipped as a bad record.
                raise OSError(
                    fault.errno, f"{self.call} on {subject}:\n{_traceback(fault)}"
                ) from None
            raise Raised(f"{self.call} raised an error:\n{_traceback(fault)}") from None
        finally:
            activity.doing("")

    def on_example(self, subject: str, example: object, context: Context) -> Example | None:
        result = self(subject, example, context)
        if result is None or isinstance(result, dict):
            return result
        raise Raised(f"{self.call} returned a {type(result).__name__}, where a dict is needed")


def _traceback(fault: BaseException) -> str:
    """From the user's own first frame on."""
    frames = fault.__traceback__
    while frames and frames.tb_frame.f_globals.get("__name__", "").startswith(
        (__package__, "importlib", "ast")
    ):
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(fault), fault, frames)).rstrip()
