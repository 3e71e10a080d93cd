"""Finds and calls the user's functions, and tells each call which example it is on.

A call's random draws depend on the job and the example alone, so any worker gives the same result.
A function that raises is blamed by name and example, with a traceback from its own first frame. One
that kills or hangs the process is named by the note that it leaves in `util.activity`.
"""

import inspect
import re
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial, reduce
from itertools import count, repeat
from typing import Any, NamedTuple, cast

import numpy as np

from seqfeed.errors import JobError
from seqfeed_service.columns.types import Example
from seqfeed_service.fields.source_fields import SourceFields
from seqfeed_service.job.built_ins import built_in_transform
from seqfeed_service.tokenizers.base import Tokenizer
from seqfeed_service.transforms.modules import JobModule
from seqfeed_service.util.activity import activity
from seqfeed_service.util.arrays import Array, Ints
from seqfeed_service.util.generators import Generators
from seqfeed_service.util.hashing import seed_of, uniform

_OWN_MODULES = re.compile(r"(seqfeed_service|importlib|ast)(\..*)?")
Id = int | Callable[[], int]  # At prepare, an id may cost a count of all the files before its own.


class Context:
    """The second argument of a user's function, which tells it what example it is given.

    `pass_number` counts the passes through the example's source, from 0. It is always 0 in a
    `[[prepare]]` function. For a batched transform, it and `id` are arrays.
    """

    def __init__(
        self, fields: SourceFields, id_: Id, pass_number: int, generators: Generators, number: int
    ) -> None:
        self._id = id_
        self.pass_number = pass_number
        self._fields = fields
        self._generators = generators
        self._number = number
        self._rng: np.random.Generator | None = None

    @property
    def id(self) -> int:
        """The example's number in its source, from 0 and before any filter.

        In a `[[prepare]]` function, asking for it may cost a count of all the records before it.
        """
        return self._id() if callable(self._id) else self._id

    @property
    def source(self) -> str:
        """The name of the example's source."""
        return self._fields.config.name

    @property
    def rng(self) -> np.random.Generator:
        """A NumPy generator whose draws depend on the job and the example, never on the worker.

        A transform gets other draws in each pass. Take all randomness from here, or the stream
        cannot be reproduced.
        """
        if self._rng is None:  # Python 3.11's cached_property takes a lock, which shows here.
            self._rng = self._generators[self._number]
        return self._rng

    def tokenizer(self, field: str) -> Tokenizer:
        """Return the tokenizer of `field` in this source. Raise LookupError if it has none."""
        return self._fields.tokenizer(field)

    def alignments(self, field: str) -> dict[str, int]:
        """Return the word alignments that link `field`, each with its side in their pairs: 0 or 1.

        A transform that adds, removes or moves the field's words has to change these too.
        """
        config = self._fields.config
        sides = [side for side, name in enumerate(config.linked) if name == field]
        return {name: side for side in sides for name in config.alignments}

    def sample_rate(self, field: str) -> int:
        """Return how many samples a second `field` has.

        It raises LookupError unless the field has one rate in the whole source.
        """
        lazy = self._fields.lazy.get(field)
        if lazy is None or lazy.rate is None:
            raise LookupError(f"field {field!r} does not have one rate; set its sample_rate")
        return lazy.rate


def contexts(
    fields: SourceFields, ids: Iterable[Id], passes: Iterable[int], seeds: Iterable[object]
) -> Iterator[Context]:
    """Yield a context for each of one function's calls on examples of one source."""
    return map(Context, repeat(fields), ids, passes, repeat(Generators(seeds)), count())


class Draws(NamedTuple):
    """The randomness of one transform's calls on some examples of one source."""

    seed: int  # This is the job's.
    source: str
    number: int  # This is the transform's, in the job.
    visits: Ints  # Each column starts with an example's id and pass.

    def seeds(self) -> Iterator[object]:
        """Yield the seed of each call's `context.rng`."""
        visits = zip(*self.visits.tolist(), strict=True)
        return zip(repeat(self.seed), repeat(self.source), visits, repeat(self.number))

    def uniform(self) -> Array:
        """Return a float in [0, 1) for each example. It has no bearing on `context.rng`."""
        return uniform(seed_of("chosen", self.seed, self.source, self.number), *self.visits)

    def first_of_rng(self) -> Array:
        """Return what each call's `context.rng.random()` gives first. It costs more."""
        return Generators(self.seeds()).first_draws()


def batch_context(fields: SourceFields, draws: Draws) -> Context:
    """Return the context of a batched call. Its `id` and `pass_number` are arrays."""
    ids, passes = draws.visits.copy()
    seed = (draws.seed, draws.source, draws.visits.astype("<i8").tobytes(), draws.number)
    return Context(fields, cast(int, ids), cast(int, passes), Generators([seed]), 0)


class Raised(Exception):
    """The user's function failed. The message has its name and traceback."""

    def __init__(self, message: str, cause: BaseException | None = None) -> None:
        super().__init__(message)
        self.cause = cause


class Subjects(NamedTuple):
    """The names of some examples in messages. Each is `start`, and then one of `numbers`."""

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
        module_name, _, path = call.partition(":")
        if built_in := built_in_transform(call):
            module_name, path = built_in.function.__module__, built_in.function.__name__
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
            how = f"with {positional} arguments and args"
            raise JobError(f"cannot call {call} {how}: {fault}") from None
        except ValueError:
            pass  # A compiled function may have no signature to check.
        self.code_fingerprint = self._home.code_fingerprint

    def __call__(self, subject: str, *arguments: object) -> Any:
        """Call the function once. `subject` names the example if the call kills or hangs us."""
        return self._running(subject, partial(self._function, *arguments, **self._args))

    def next(self, subject: str, items: Iterator[Any], end: object) -> Any:
        """Run a generator that the function has returned up to its next item, or return `end`."""
        return self._running(subject, partial(next, items, end))

    def _running(self, subject: str, code: Callable[[], Any]) -> Any:
        activity.doing(f"{self.call} on {subject}")
        try:
            with self._home:
                return code()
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
        """Call the function on each example that is not None, and return the results.

        A call that fails is passed to `on_fault`. Unless that raises, the call's result is None.
        """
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
        """Wrap a function's fault, or raise it if a retry may pass, so that it is never skipped."""
        if isinstance(fault, MemoryError):
            raise fault
        if isinstance(fault, OSError) and fault.errno:
            raise OSError(fault.errno, f"{self.call} on {subject}:\n{_traceback(fault)}") from None
        return Raised(f"{self.call} raised an error:\n{_traceback(fault)}{_advice(fault)}", fault)


def _advice(fault: BaseException) -> str:
    """Recognise a batched function that was called on one example."""
    is_of_array = isinstance(fault, AttributeError) and isinstance(fault.obj, np.ndarray)
    if is_of_array and getattr(fault, "name", "") in ("values", "offsets", "keep_items"):
        return "\nIf the function takes many examples at once, its transform needs batched = true."
    return ""


def _traceback(fault: BaseException) -> str:
    """Format the traceback from the user's own first frame on."""
    frames = fault.__traceback__
    while frames and _OWN_MODULES.fullmatch(frames.tb_frame.f_globals.get("__name__", "")):
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(fault), fault, frames)).rstrip()
