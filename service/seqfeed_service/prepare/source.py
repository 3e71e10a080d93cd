"""What prepared and streaming sources have in common."""

from abc import ABC, abstractmethod
from typing import Any

from seqfeed_service.cache.cache import Cache
from seqfeed_service.cache.file_sets import FileSet
from seqfeed_service.columns.types import ColumnType
from seqfeed_service.fields.source_fields import SourceFields
from seqfeed_service.job.resolve import ResolvedJob
from seqfeed_service.job.source_config import SourceConfig
from seqfeed_service.prepare.catalog import SourceFacts
from seqfeed_service.prepare.gather import Index
from seqfeed_service.prepare.keys import KeyLists, read_key_list
from seqfeed_service.prepare.preprocessor import Preprocessor
from seqfeed_service.prepare.recipe import Recipe
from seqfeed_service.prepare.units import Shared

_FILTER_KEYS = {"split", "unique_keys", "max_length_ratio"}


class Source(ABC):
    def __init__(self, cache: Cache, resolved: ResolvedJob, config: SourceConfig) -> None:
        self.config = config
        self.fields = SourceFields(config, has_documents=resolved.has_documents(config.name))
        self.preprocessor = Preprocessor(resolved, self.fields)
        self._cache = cache
        self._recipe = Recipe(cache, resolved, self.preprocessor)
        listings = [config.source.keep_keys, config.source.drop_keys]
        listings.append(config.concat.groups if config.concat else None)
        listed = [resolved.side_files[path] for path in listings if path]
        self._listings = FileSet(cache, listed, resolved.run)
        self._join_shards = [shard for each in resolved.joins[config.name] for shard in each]

    @property
    @abstractmethod
    def index(self) -> Index:
        """The index of all the examples that are known before the first window."""

    @abstractmethod
    def facts(self) -> SourceFacts: ...

    @abstractmethod
    def facts_before(self, data: bytes, kept: int) -> SourceFacts | None:
        """Return the facts that the first few shards had alone, if any had such a fingerprint.

        `data` is the start of that fingerprint, and `kept` is from the same facts. Only what
        a state's fingerprints cover is put right.
        """

    @abstractmethod
    def locate(self, example: int) -> str:
        """Name the file and the record of the example with this id. It reads that file again."""

    @abstractmethod
    def unit_sizes(self) -> list[int]:
        """Return the stored size of each unit, in bytes."""

    @abstractmethod
    def share(self, unit: int, number: int) -> Shared:
        """See that the shared cache has a block, which may lie past its unit's end."""

    @abstractmethod
    def close(self) -> None:
        """Let go of open files and joined tables. The source stays usable."""

    @property
    def types(self) -> dict[str, ColumnType]:
        return self.index.types

    @property
    def file_sets(self) -> list[FileSet]:
        """The files that are known by their content."""
        return [each for each in (*self._recipe.file_sets, self._listings) if each.files]

    def _filters(self) -> list[object]:
        config = self.config
        fields = config.stated_fields.values()
        limits = [(f.min_length, f.max_length, config.too_long(f)) for f in fields]
        # Saved states hold a fingerprint of this, so later keys count only where they are used.
        later = ["drop_keys"] * bool(config.source.drop_keys)
        later += ["count_special"] * (not config.source.count_special)
        return [config.source.model_dump(include=_FILTER_KEYS), limits, *later]

    def _read_key_lists(self) -> KeyLists:
        paths = self.config.source.keep_keys, self.config.source.drop_keys
        return KeyLists(*({key for _, key in read_key_list(p)} if p else None for p in paths))

    def _facts(self, found: dict[str, Any]) -> SourceFacts:
        return SourceFacts(
            **{key: found[key] for key in SourceFacts.model_fields if key in found},
            recipe=self._recipe.stated,
            dependencies=self._recipe.dependencies,
            pads={name: encoder.pad for name, encoder in self.fields.encoders.items()},
        )
