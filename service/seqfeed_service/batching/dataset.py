"""A job's data in one cache, as one worker sees it."""

import time
from itertools import cycle, islice

from seqfeed_service.cache.cache import Cache
from seqfeed_service.cache.guard import Guard
from seqfeed_service.files.remote import is_url
from seqfeed_service.job.resolve import ResolvedJob
from seqfeed_service.job.source_config import source_configs
from seqfeed_service.prepare.mapped import MappedBlocks
from seqfeed_service.prepare.prepared_source import PreparedSource
from seqfeed_service.prepare.source import Source
from seqfeed_service.streaming.source import StreamingSource
from seqfeed_service.tokenizers import forget_tokenizers

_RECHECK_S = 5.0
_RECHECK_BUDGET_S = 0.01


class Dataset:
    """A job's sources. Making one loads the tokenizers, and reads none of the sources' files."""

    def __init__(self, cache: Cache, resolved: ResolvedJob) -> None:
        forget_tokenizers()
        self.cache = cache
        self.guard = Guard()
        self._mapped = MappedBlocks(cache, self.guard)
        self.sources: list[Source] = [
            StreamingSource(cache, resolved, config, self.guard)
            if config.source.streaming
            else PreparedSource(cache, resolved, config, self._mapped, self.guard)
            for config in source_configs(resolved.job)
        ]
        self.by_name = {source.config.name: source for source in self.sources}
        self.prepared = [each for each in self.sources if isinstance(each, PreparedSource)]
        self.streaming = {n: s for n, s in self.by_name.items() if isinstance(s, StreamingSource)}
        file_sets = [each for source in self.sources for each in source.file_sets]
        # Remote files are checked only when read, so a job in the cache outlives an outage.
        local = [(each, path) for each in file_sets for path in each.paths if not is_url(path)]
        self._unchecked, self._local_files = cycle(local), len(local)
        self._checked_at_s = time.monotonic()

    def check_files(self) -> None:
        """Now and then, see whether the next few files have changed."""
        if time.monotonic() - self._checked_at_s > _RECHECK_S:
            deadline_s = time.monotonic() + _RECHECK_BUDGET_S
            for files, path in islice(self._unchecked, self._local_files):
                files.check_unchanged(path)
                if time.monotonic() > deadline_s:
                    break
            self._checked_at_s = time.monotonic()

    def forget_entries(self) -> None:
        """Let go of all that is mapped, so that it is read or built again."""
        self._mapped.forget()
        for source in self.prepared:
            source.forget_index()

    def close(self) -> None:
        """Let go of open files and joined tables. The dataset stays usable."""
        for source in self.sources:
            source.close()
