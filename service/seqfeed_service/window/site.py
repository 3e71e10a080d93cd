"""A job on one worker: its store, its functions and, once it is prepared, its catalog."""

from collections.abc import Generator, Sequence

from seqfeed_service.fields.functions import Subjects, UserFunction
from seqfeed_service.job.resolve import Resolved
from seqfeed_service.job.schema import Transform
from seqfeed_service.job.scope import BUILT_INS
from seqfeed_service.store.cache import Cache
from seqfeed_service.store.catalog import Catalog
from seqfeed_service.store.store import Progress, Store
from seqfeed_service.store.survey import survey_fields


class Site:
    catalog: Catalog
    dtypes: dict[str, str]

    def __init__(self, resolved: Resolved, cache: Cache) -> None:
        """Loads every tokenizer and function, so that a mistake shows before the long work."""
        self.job = job = resolved.job
        self.store = Store(cache, resolved)
        self.sources = self.store.sources
        row_calls = [t.call for source in self.sources for _, t in source.scope.transforms("row")]
        self.has_row_stage = bool(row_calls)
        self.has_own_row_stage = any(call not in BUILT_INS for call in row_calls)
        folders = resolved.folders
        self._transforms = [UserFunction(each.call, folders, each.args) for each in job.transform]
        joiners = [job.concat.choose, job.concat.merge] if job.concat else []
        collates = [source.scope.collate for source in self.sources]
        self.functions = {call: UserFunction(call, folders, {}) for call in joiners if call}
        self.functions |= {
            c: UserFunction(c, folders, {}, positional=1) for c in set(collates) if c
        }

    def prepare(self) -> Generator[Progress]:
        yield from self.store.prepare()
        functions = [*self._transforms, *self.functions.values()]
        functions += [each for source in self.sources for _, each in source.intake.functions]
        self.catalog = Catalog(
            sources={source.scope.name: source.facts() for source in self.sources},
            fields=survey_fields(self.job, self.sources),
            code={function.call: function.code_digest for function in functions},
        )
        self.dtypes = {name: facts.dtype for name, facts in self.catalog.fields.items()}

    def bind(self, transforms: list[tuple[int, Transform]]) -> list[tuple[int, UserFunction]]:
        return [(number, self._transforms[number]) for number, _ in transforms]

    def is_output(self, name: str) -> bool:
        field = self.job.fields.get(name)
        return field.output if field else name in self.catalog.fields

    def subject(self, source: int, id_: int) -> str:
        """An example, for a message."""
        return f"{self.subjects(self.sources[source].scope.name, ()).start}{id_}"

    def subjects(self, source: str, ids: Sequence[int]) -> Subjects:
        return Subjects(f"source {source!r}, example ", ids)
