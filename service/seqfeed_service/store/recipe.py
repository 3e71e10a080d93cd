"""All that decides a source's blocks, besides the content of its own files.

The part that the job file states goes into users' saved states, so for a given job it may never
change. The rest only names entries of the cache.
"""

from collections.abc import Sequence
from typing import Any

from seqfeed_service.basics.keyed import digest
from seqfeed_service.job.remote import is_url
from seqfeed_service.job.resolve import Resolved
from seqfeed_service.job.schema import Files
from seqfeed_service.job.shards import LINE_FORMATS, READING_KEYS, Shard
from seqfeed_service.store.cache import Cache
from seqfeed_service.store.hashes import FileSet, digest_as_found
from seqfeed_service.store.intake import Intake


class Recipe:
    def __init__(self, cache: Cache, resolved: Resolved, intake: Intake) -> None:
        self._intake = intake
        self._has_checked = False
        scope, coders = intake.scope, intake.fields.coders.values()
        source = scope.source
        self._join_shards = [shard for each in resolved.joins[scope.name] for shard in each]
        joined = [file for shard in self._join_shards for file in shard.files]
        depended_on = [file for n, _ in scope.prepare for file in resolved.dependencies[n]]
        self.file_sets = [FileSet(cache, each, resolved.run) for each in (joined, depended_on)]
        # A resume does not compare the functions' code or their files, whose results show anyway.
        self.stated = digest(
            [
                [_reading_recipe(each) for each in (source, *source.join)],
                [source.key, [(join.key, join.missing) for join in source.join]],
                [coder.recipe() for coder in coders],
                [(number, each.call, each.args) for number, each in scope.prepare],
            ]
        )
        self.dependencies = digest(self.file_sets[1].digests())
        self._whole = digest(
            self.stated,
            [(scope.name, function.code_digest) for _, function in intake.functions],
            self.joined_digests(),
            self.dependencies,
            [digest_as_found(cache, file) for file in intake.files_in_args],
            source.split_columns,
            [coder.cache_recipe() for coder in coders],
        )

    def joined_digests(self) -> list[bytes]:
        return self.file_sets[0].digests()

    def check_unchanged(self) -> None:
        """A block made from other joined files or dependencies must not get this recipe's name."""
        for files in self.file_sets:
            for path in files.paths:
                if not (is_url(path) and self._has_checked):  # A store is asked only once.
                    files.check_unchanged(path)
        self._has_checked = True

    def of_unit(self, shards: Sequence[Shard]) -> bytes:
        parts: list[object] = [self._whole, list(map(self._intake.folder_columns, shards))]
        # The findings of joined tables are kept with the source's first records.
        parts.append(bool(self._join_shards) and self._intake.first_shard in shards)
        if (scope := self._intake.scope).audio:
            # A manifest's content does not vouch for its clips, so its place and time count too.
            holders = [*self._join_shards, *shards]
            parts += [[s.files for s in holders if s.format in LINE_FORMATS], scope.job.on_error]
            parts += [(each.offset, each.duration, each.end) for each in scope.fields.values()]
        return digest(parts)


def _reading_recipe(spec: Files) -> list[Any]:
    parallel = list(spec.files) if isinstance(spec.files, dict) else None
    return [parallel, *(getattr(spec, key) for key in READING_KEYS)]
