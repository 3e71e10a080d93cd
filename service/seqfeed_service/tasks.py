"""The messages between a worker and the coordinator.

The coordinator numbers tasks in rising order. Each beat says which tasks the worker holds and the
highest number that it has heard of, so a task or result that was lost on the way shows within two
beats. Numbers mean something only within one incarnation of the coordinator.
"""

from typing import Any

from seqfeed.codec import Frame
from seqfeed.wire import Message

UNDEFINED = "Undefined"  # A Broke of this kind asks for the job's definition.
REFUSED_STATUS = 78  # A worker exits with this when it is dismissed for good.


class Beat(Message):
    version: str
    worker: str
    host: str
    pid: int
    incarnation: int
    heard: int
    held: list[int]
    ticks: int  # Changes while a task moves on.
    doing: str
    cpu_s: float = 0.0
    memory_bytes: int = 0


class Ack(Message):
    incarnation: int
    latest: int  # The last task given to this worker.


class Assign(Message):
    incarnation: int
    task: int
    stream: str
    kind: str  # "prepare", "build" or "ask".
    args: dict[str, Any]
    payload: list[Frame]  # The resolved job, with the first task of a stream.


class Done(Message):
    incarnation: int
    task: int
    result: dict[str, Any]
    payload: list[Frame]


class Broke(Message):
    incarnation: int
    task: int
    kind: str
    text: str


class Dismiss(Message):
    """The worker should exit. Unless it is `for_good`, its supervisor starts another."""

    worker: str
    reason: str
    for_good: bool


class Frozen(Message):
    """From the supervisor of a worker that runs no Python, and so cannot say where it is."""

    worker: str
    doing: str


class Died(Message):
    """From a worker's supervisor."""

    worker: str
    cause: str  # Empty if it was asked to stop.
    doing: str
