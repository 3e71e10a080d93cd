"""Heavy values that stay in the user's file, and are read by range when they are needed."""

from typing import NamedTuple

from seqfeed.errors import DataError
from seqfeed_service.files.remote import is_url, read_range


class Payload(NamedTuple):
    """Bytes of the shard's own file, which is not compressed as a whole.

    It holds no path: cache entries are found by content, and the file may have moved since.
    """

    offset: int
    size: int

    def read(self, path: str) -> bytes:
        if is_url(path):
            content = read_range(path, self.offset, self.size)
        else:
            with open(path, "rb") as file:
                file.seek(self.offset)
                content = file.read(self.size)
        if len(content) < self.size:
            raise DataError(f"{path} is cut short at byte {self.offset + len(content)}")
        return content
