"""What a user's function knows of the example that it is given."""

from collections.abc import Callable, Iterable, Iterator
from itertools import count, repeat

import numpy as np

from seqfeed_service.basics.generators import Generators
from seqfeed_service.fields.source import SourceFields
from seqfeed_service.fields.tokenizers.base import Tokenizer

Id = int | Callable[[], int]  # At prepare, an id may cost a count of all the files before its own.


class Context:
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
        return self._id() if callable(self._id) else self._id

    @property
    def source(self) -> str:
        return self._fields.scope.name

    @property
    def rng(self) -> np.random.Generator:
        """Its draws depend on the job and the example, never on the worker."""
        if self._rng is None:  # Python 3.11's cached_property takes a lock, which shows here.
            self._rng = self._generators[self._number]
        return self._rng

    def tokenizer(self, field: str) -> Tokenizer:
        return self._fields.tokenizer(field)

    def sample_rate(self, field: str) -> int:
        rate = self._fields.coder(field).field.sample_rate or self._fields.sample_rates.get(field)
        if rate is None:
            raise LookupError(f"field {field!r} is not audio of one rate; set its sample_rate")
        return rate


def contexts(
    fields: SourceFields, ids: Iterable[Id], passes: Iterable[int], seeds: Iterable[object]
) -> Iterator[Context]:
    """For one function's calls on examples of one source."""
    return map(Context, repeat(fields), ids, passes, repeat(Generators(seeds)), count())
