"""Heavy values that stay in the user's file, and are read by range when they are needed."""

from typing import NamedTuple

from seqfeed.errors import DataError
from seqfeed_service.formats.streams import open_raw


class Payload(NamedTuple):
    """Bytes of the shard's own file, which is not compressed as a whole.

    It holds no path: cache entries are found by content, and the file may have moved since.
    """

    offset: int
    size: int

    def read(self, path: str) -> bytes:
        with open_raw(path) as file:
            file.seek(self.offset)
            content = file.read(self.size)
        if len(content) < self.size:
            raise DataError(f"{path} is cut short at byte {self.offset + len(content)}")
        return content
