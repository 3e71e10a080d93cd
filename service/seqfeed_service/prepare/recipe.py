"""All that decides a source's blocks, besides the content of its own files.

What the job file states of it goes into users' saved states, so for a given job it may never
change. The rest only names entries of the cache.
"""

import posixpath
from collections.abc import Sequence
from typing import Any

from seqfeed_service.cache.cache import Cache
from seqfeed_service.cache.file_sets import FileSet, fingerprint_as_found
from seqfeed_service.files.remote import is_url, without_query
from seqfeed_service.formats.function import name_of
from seqfeed_service.job.built_ins import TEXT_KEYS, TOKEN_KEYS, format_named, is_function
from seqfeed_service.job.resolve import ResolvedJob
from seqfeed_service.job.schema import TIME_KEYS, Files
from seqfeed_service.job.shards import Shard
from seqfeed_service.prepare.preprocessor import Preprocessor
from seqfeed_service.util.hashing import fingerprint_of


class Recipe:
    def __init__(self, cache: Cache, resolved: ResolvedJob, preprocessor: Preprocessor) -> None:
        self._preprocessor = preprocessor
        self._has_checked = False
        config = preprocessor.config
        encoders = list(map(preprocessor.fields.encoder, config.stated_fields))
        source, functions = config.source, preprocessor.functions
        self._join_shards = [shard for each in resolved.joins[config.name] for shard in each]
        joined = [file for shard in self._join_shards for file in shard.files]
        depended_on = [file for n, _ in config.prepare for file in resolved.dependencies[n]]
        excluded = resolved.exclusions[config.name]
        sets = (joined, depended_on, *excluded.values())
        self.file_sets = [FileSet(cache, each, resolved.run) for each in sets]
        by_column = zip(excluded, self.file_sets[2:], strict=True)
        # It has each column of `exclude` with its files' content, and is empty without that key.
        self.exclusions: list[Any] = [(column, own.fingerprints()) for column, own in by_column]
        # A resume does not compare the functions' code or their files, whose results show anyway.
        self.stated = fingerprint_of(
            [
                [reading_recipe(each) for each in (source, *source.join)],
                [source.key, [(join.key, join.missing) for join in source.join]],
                [encoder.recipe() for encoder in encoders],
                [(number, each.call, each.args) for number, each in config.prepare],
                *[sorted(source.where.items())] * bool(source.where),
                *[["constants", *source.constants.items()]] * bool(source.constants),
            ]
        )
        # A function may go by a file's name too, as when a folder has one for each language.
        names = [posixpath.basename(without_query(file.path)) for file in depended_on]
        self.dependencies = fingerprint_of(self.file_sets[1].fingerprints(), names)
        self._whole = fingerprint_of(
            self.stated,
            [(config.name, function.code_fingerprint) for function in preprocessor.user_functions],
            self.joined_fingerprints(),
            self.dependencies,
            [fingerprint_as_found(cache, file) for file in functions.files_in_args],
            [source.split_columns, source.unique, self.exclusions],
            [encoder.cache_recipe() for encoder in encoders],
            *sorted(config.fields.keys() - config.stated_fields - config.online_texts.keys()),
        )

    def joined_fingerprints(self) -> list[bytes]:
        return self.file_sets[0].fingerprints()

    def check_unchanged(self) -> None:
        """Check joined files and dependencies, so that no block is stored under a wrong name."""
        for files in self.file_sets:
            for path in files.paths:
                if not (is_url(path) and self._has_checked):  # An object store is asked once.
                    files.check_unchanged(path)
        self._has_checked = True

    def of_unit(self, shards: Sequence[Shard]) -> bytes:
        inputs: list[object] = [self._whole, list(map(self._preprocessor.folder_columns, shards))]
        # The findings of joined tables are kept with the source's first records.
        inputs.append(bool(self._join_shards) and any(map(self._preprocessor.is_first, shards)))
        inputs += [
            name_of(each) for each in (*self._join_shards, *shards) if is_function(each.format)
        ]
        # In a shard that is a folder, a file's name says which column it holds.
        folders = (each for each in shards if format_named(each.format).folders)
        inputs += [posixpath.basename(file.path) for each in folders for file in each.files]
        inputs += ["in place"] * any(each.is_in_place for each in shards)
        if (config := self._preprocessor.config).lazy_fields:
            # A manifest's content does not vouch for the files that it names, so its path and time
            # count too.
            holders = [*self._join_shards, *shards]
            inputs += [[each.files for each in holders if each.has_lines], config.job.on_error]
            inputs += [f.model_dump(include={"root", *TIME_KEYS}) for f in config.fields.values()]
        return fingerprint_of(inputs)


def reading_recipe(spec: Files) -> list[Any]:
    parallel = list(spec.files) if isinstance(spec.files, dict) else None
    recipe = [parallel, *(getattr(spec, key) for key in TEXT_KEYS)]
    # Saved states hold a fingerprint of this, so later keys count only where they are used.
    recipe += [[getattr(spec, key) for key in TOKEN_KEYS]] * bool(spec.given(*TOKEN_KEYS))
    return recipe + [spec.format] * is_function(spec.format or "")
