"""The messages between a worker and the coordinator.

The coordinator numbers tasks in rising order. Each heartbeat says which tasks the worker holds and
the highest number that it has heard of, so a task or a result that was lost on the way shows within
two heartbeats. Numbers mean something only within one incarnation of the coordinator.

Both ends must run the same version, so these messages may change from one version to the next.
Heartbeat and Dismiss may only gain fields, since through them two versions refuse each other.
"""

from collections.abc import Mapping
from itertools import islice
from typing import Any, NamedTuple, Self

from seqfeed.net.wire import Frame, Message, size_bytes

REFUSED_STATUS = 78  # A worker exits with this when it is dismissed for good.


class Heartbeat(Message, tag="Beat"):
    """Says each second that a worker is alive, and what it holds. The first one makes it join."""

    version: str
    worker: str
    host: str
    pid: int
    incarnation: int  # The coordinator that `heard` and `held` refer to.
    heard: int  # The highest task number that the worker has heard of.
    held: list[int]  # The numbers of the tasks that it has yet to finish.
    ticks: int  # It changes while a task moves on.
    doing: str  # Its note of the call that it is in.
    cpu_s: float = 0.0
    memory_bytes: int = 0
    machine: str = ""  # If the coordinator's is the same, builds are lent shared memory.


class Ack(Message):
    """Replies to a heartbeat."""

    incarnation: int
    latest: int  # This is the number of the last task that the worker was given.


class Dismiss(Message):
    """Tells a worker to exit. Unless it is `for_good`, its supervisor starts another."""

    worker: str
    reason: str
    for_good: bool


class Frozen(Message):
    """Comes from the supervisor of a worker that runs no Python, and so cannot say where it is."""

    worker: str
    doing: str


class Died(Message):
    """Comes from a worker's supervisor, and says that the worker's process has ended."""

    worker: str
    cause: str  # It is empty if the worker was asked to stop.
    doing: str


class Task(Message, tag=""):
    incarnation: int
    number: int
    stream: str


class PrepareTask(Task):
    """Asks for a few more seconds of preparing. The result is a Preparing, and at last Prepared.

    While `division` is "offered", a worker with a shared cache answers Dividable instead, and is
    given blocks to share until it is "over". If it is "required", every worker answers so.
    """

    payload: list[Frame]  # The packed ResolvedJob comes with a worker's first task of a stream.
    division: str = "over"


class ReadTask(Task):
    """Asks for one block of a source to be put into the caches. The result is a BlockRead."""

    source: str
    unit: int
    block: int
    only_shares: bool  # It belongs to a division, so of its facts only its unit's end is wanted.


class BuildTask(Task):
    """Asks for one part of a window, for some ranks. The result is a Built."""

    order: str | None
    per_step: int
    world_size: int
    plan: bytes
    part: int
    parts: int
    ranks: list[int]
    counts_only: bool = False
    memory_file: list[Any] | None = None  # The result's payload may be left in this MemoryFile.


class QuestionTask(Task):
    """Passes on a reader's Ask. The result is an Answered."""

    order: str | None
    per_step: int
    question: str
    position: bytes
    argument: bytes = b""


class Result(Message, tag=""):
    incarnation: int
    number: int


class Preparing(Result):
    done_bytes: int
    total_bytes: int


class Prepared(Result):
    catalog: bytes


class Dividable(Result):
    unit_sizes: dict[str, Any]  # For each source, the stored bytes of each unit.


class BlockRead(Result):
    facts: dict[str, Any]  # These are the fields of a BlockFacts.
    took_s: float
    storage_s: float  # So much of that time went to waiting for storage.


class Answered(Result):
    value: dict[str, Any]


class JobUnknown(Result):
    """Says that the worker has to be sent the job, and prepare it, before it can do the task."""


class TaskFailed(Result):
    kind: str  # The name of the error's class.
    text: str


class EncodedBundle(NamedTuple):
    """A bundle of the rounds `first` up to `stop`, with what the coordinator must know of it."""

    first: int
    stop: int
    frames: list[Frame]
    examples: Mapping[str, int] = {}  # How many examples of each source it holds.


class BuiltPart(NamedTuple):
    """A part, as it was built for some ranks."""

    total: int  # The whole window's batches, over all ranks.
    fingerprint: bytes
    bundles: dict[int, list[EncodedBundle]]  # Each rank has one at least, which may be empty.
    # Under `pack.full_steps`, a window's last part has the plan from which the next one follows.
    carrying: bytes = b""


class Built(Result):
    """Carries a BuiltPart, with the frames of all its bundles end to end in the payload."""

    total: int
    fingerprint: bytes
    contents: list[Any]  # Each bundle's rank, first and stop, number of frames, and examples.
    payload: list[Frame]
    carrying: bytes = b""
    places: list[Any] | None = None  # In place of a payload, its frames in the task's memory file.

    @classmethod
    def of(cls, task: Task, part: BuiltPart) -> Self:
        bundles = [(rank, each) for rank, own in part.bundles.items() for each in own]
        contents = [(rank, b.first, b.stop, len(b.frames), b.examples) for rank, b in bundles]
        frames = [frame for _, bundle in bundles for frame in bundle.frames]
        window = (part.total, part.fingerprint)
        return cls(task.incarnation, task.number, *window, contents, frames, part.carrying)

    def part(self) -> BuiltPart:
        """Return the part. Raise ValueError or TypeError unless it is as `of` makes it."""
        part, frames = (
            BuiltPart(self.total, self.fingerprint, {}, self.carrying),
            iter(self.payload),
        )
        for rank, first, stop, count, by_source in self.contents:
            examples = {name: int(each) for name, each in dict(by_source).items()}
            bundle = EncodedBundle(int(first), int(stop), list(islice(frames, count)), examples)
            if not size_bytes(bundle.frames):
                raise ValueError("a bundle has no content")
            part.bundles.setdefault(rank, []).append(bundle)
        return part
