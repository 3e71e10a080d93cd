"""Divides a streaming source's shards into units, by their listed sizes alone.

A unit is a shard, a run of small shards, or a section of a large one. Small shards are merged,
since each unit costs a task and a cache entry. Large ones are cut where their format allows it, so
that the shuffle reaches further, more workers can read, and a resume has less to pass over.
"""

import codecs
import os.path
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import accumulate, islice, pairwise

from seqfeed_service.files.compression import compression_of
from seqfeed_service.files.remote import without_query
from seqfeed_service.job.built_ins import format_named
from seqfeed_service.job.shards import Section, Shard
from seqfeed_service.job.source_config import SourceConfig

PIECE_BYTES = 256 << 10
_PIECES_MAX = 4  # A unit's first blocks have fewer, so that the first batch comes sooner.
MERGED_BYTES_MAX = 1 << 20
SECTION_BYTES_MIN, _SECTION_BYTES_MAX = 8 << 20, 64 << 20
_UNITS_WANTED = 256
# A line of a manifest stands for a whole recording, so its pieces and sections are smaller.
_MANIFEST_FACTOR = 8


def _common_folder(paths: Sequence[str]) -> str:
    """Return the folder that holds them all, with its slash. `commonpath` would mangle a URL."""
    common = os.path.commonprefix(paths)  # noqa: RUF071
    return common[: common.rfind("/") + 1]


class Units:
    def __init__(self, config: SourceConfig, shards: Sequence[Shard]) -> None:
        self._shards = shards
        self._spec = config.source
        factor = _MANIFEST_FACTOR if config.lazy_fields and shards[0].has_lines else 1
        self.piece_bytes = max(PIECE_BYTES // factor, 1)
        sizes = [shard.size for shard in shards]
        self.stored_bytes = sum(sizes)
        fair_bytes = self.stored_bytes // _UNITS_WANTED
        merged_bytes = min(fair_bytes, MERGED_BYTES_MAX // factor)
        section_bytes = min(max(fair_bytes, SECTION_BYTES_MIN // factor), _SECTION_BYTES_MAX)

        # Each run is a range of shards, and makes one unit unless it is cut into sections.
        self._firsts: list[int] = []
        sections, run_bytes = [], merged_bytes
        for number, size in enumerate(sizes):
            if max(run_bytes, size) >= merged_bytes:
                is_cut = size >= 2 * section_bytes and self._has_sections(shards[number])
                self._firsts.append(number)
                sections.append(size // section_bytes if is_cut else 1)
                run_bytes = 0
            run_bytes += size
        self._firsts.append(len(shards))
        self._first_units = list(accumulate(sections, initial=0))
        paths = [without_query(file.path) for shard in shards for file in shard.files]
        self._prefix_length = len(_common_folder(paths))

    def __len__(self) -> int:
        return self._first_units[-1]

    def shards(self, unit: int) -> list[Shard]:
        run = bisect_right(self._first_units, unit) - 1
        first, stop = self._first_units[run : run + 2]
        section = Section(unit - first, stop - first) if stop - first > 1 else None
        own = self._shards[self._firsts[run] : self._firsts[run + 1]]
        return [shard._replace(section=section) for shard in own]

    def block_bytes(self, number: int) -> int:
        """Return the size at which a block ends. Pieces fall a little short of theirs."""
        pieces = min(1 << min(number, _PIECES_MAX), _PIECES_MAX)
        return self.piece_bytes * pieces - self.piece_bytes // 2

    def listing(self, shards: Sequence[Shard] | None = None) -> list[tuple[str, int]]:
        """Return the files' sizes, and their names below the folder that holds the whole source."""
        files = (file for shard in shards or self._shards for file in shard.files)
        return [(without_query(file.path)[self._prefix_length :], file.size) for file in files]

    def outline(self) -> list[object]:
        """Return all that must stay the same for a unit's number to mean the same records.

        A file's size is not part of that, unless the file is cut into sections by it.
        """
        return next(self._outlines())[1]

    def earlier_outlines(self) -> Iterator[tuple[int, list[object]]]:
        """Yield ever fewer first shards, as their count and the outline of just their units."""
        return islice(self._outlines(), 1, None)

    def _outlines(self) -> Iterator[tuple[int, list[object]]]:
        paths = [without_query(file.path) for shard in self._shards for file in shard.files]
        by_run = list(zip(self._firsts, pairwise(self._first_units), strict=False))
        cut = [(at, self._shards[at].size) for at, (first, stop) in by_run if stop - first > 1]
        folders = list(accumulate(paths, lambda folder, path: _common_folder([folder, path])))
        file_edges = list(accumulate((len(shard.files) for shard in self._shards), initial=0))
        names_below = cache(lambda length: [path[length:] for path in paths])
        for runs in range(len(by_run), 0, -1):
            count = self._firsts[runs]
            files = file_edges[count]
            names = names_below(len(_common_folder([folders[files - 1]])))[:files]
            sizes = [size for at, size in cut if at < count]
            yield count, [names, self._firsts[: runs + 1], self._first_units[: runs + 1], sizes]

    def _has_sections(self, shard: Shard) -> bool:
        return (
            format_named(shard.format).has_sections
            and not isinstance(self._spec.files, dict)
            and not compression_of(shard.files[0].path)
            and not self._spec.skip_rows
            and codecs.lookup(self._spec.encoding).name in ("utf-8", "utf-8-sig")
        )
