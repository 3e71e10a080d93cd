"""Whether one worker may serve one job.

A worker is sent the job and prepares it. It then offers its catalog, and is ready if that equals
the job's. Otherwise, or if it fails to prepare, it is refused. A refusal for a failure that may
pass, such as a full disk, is lifted after a while, and the worker tries again.
"""

from dataclasses import dataclass, field

from seqfeed.errors import Error, Unavailable
from seqfeed_service.coordinator import work
from seqfeed_service.prepare.catalog import Catalog


@dataclass
class Admission:
    has_job: bool = False
    offered: Catalog | None = None  # It has not been compared with the job's yet.
    is_ready: bool = False
    helps: bool = False  # It takes part in the job's division, for as long as that lasts.
    refusal: Error | None = None
    outage: Error | None = None  # A failure that may pass. It stays until the worker gets further.
    _refused_at_s: float = 0.0
    _reached: set[int] = field(default_factory=set)  # Each `done_bytes` heard since the outage.

    @property
    def is_decided(self) -> bool:
        """Whether the worker has no preparing to do."""
        return self.is_ready or bool(self.refusal or self.offered)

    def needs_job(self) -> bool:
        """Return whether the next task must carry the job, and count it as sent."""
        had_job, self.has_job = self.has_job, True
        return not had_job

    def on_job_unknown(self) -> None:
        self.has_job = self.is_ready = self.helps = False

    def on_progress(self, done_bytes: int, *, is_furthest: bool) -> bool:
        """Return whether that is progress. After an outage, an emptied cache is filled anew."""
        if is_furthest:
            self._end_outage()
        elif not self.outage or done_bytes in self._reached:
            return False
        else:
            self._reached.add(done_bytes)
        return True

    def offer(self, catalog: Catalog) -> None:
        self.offered = catalog
        self._end_outage()

    def admit(self) -> None:
        self.offered, self.is_ready = None, True

    def refuse(self, error: Error, now_s: float) -> None:
        self.offered, self.is_ready, self.helps = None, False, False
        self.refusal, self._refused_at_s = error, now_s
        if isinstance(error, Unavailable):
            self.outage = error
        else:
            self._end_outage()

    def lift_refusal(self, now_s: float) -> None:
        if self.outage and now_s - self._refused_at_s > work.RETRY_AFTER_S:
            self.refusal = None

    def _end_outage(self) -> None:
        self.outage = None
        self._reached.clear()
