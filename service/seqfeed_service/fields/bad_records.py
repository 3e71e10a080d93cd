"""What becomes of records that cannot be used."""

from seqfeed.errors import DataError
from seqfeed_service.job.schema import Job

_NAMED_MAX = 1000


class BadRecords:
    """Applies `on_error` and `max_errors` to one source's prepare, or to one window."""

    def __init__(self, job: Job) -> None:
        self.count = 0
        self.named: list[str] = []
        self._skip = job.on_error == "skip"
        self._allowed = job.max_errors if self._skip else 0

    @property
    def room(self) -> int:
        """The number of further bad records at which `add` raises."""
        return self._allowed - self.count + 1

    def add(self, named: list[str], count: int | None = None) -> None:
        self.count += len(named) if count is None else count
        self.named += named[: _NAMED_MAX - len(self.named)]
        if self.count and not self._skip:
            raise DataError(f'{self.named[0]}\nMend it, or set on_error = "skip" to leave it out.')
        if self.count > self._allowed:
            raise DataError(
                f"more than max_errors = {self._allowed} records are bad; mend them, or raise it. "
                f"The first: {self.named[0]}"
            )
