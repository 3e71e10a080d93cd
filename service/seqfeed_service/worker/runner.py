"""Turns a task into its result. Whatever goes wrong becomes a result too, and is never raised."""

import time
import traceback
from dataclasses import replace

from seqfeed.errors import Error, Unavailable
from seqfeed.net import shared_memory
from seqfeed.net.protocol import ReaderSpec
from seqfeed.net.wire import size_bytes
from seqfeed.state import Position
from seqfeed_service.batching.executor import JobExecutor
from seqfeed_service.cache.cache import Cache
from seqfeed_service.job.resolve import ResolvedJob
from seqfeed_service.prepare.catalog import Catalog
from seqfeed_service.protocol.tasks import (
    Answered,
    BlockRead,
    BuildTask,
    Built,
    Dividable,
    JobUnknown,
    Prepared,
    PrepareTask,
    Preparing,
    QuestionTask,
    ReadTask,
    Result,
    Task,
    TaskFailed,
)
from seqfeed_service.streaming.ledger import BlockKey
from seqfeed_service.util.activity import activity

_SHARED_BYTES_MIN = 64 << 10  # Less costs a socket no more than it costs to open and map a file.


class Runner:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._incarnation = 0
        self._executors: dict[str, JobExecutor] = {}

    def run(self, task: Task) -> Result:
        activity.tick()
        if task.incarnation != self._incarnation:  # A new coordinator may have other jobs.
            self.close()
            self._incarnation = task.incarnation
        try:
            return self._perform(task)
        except Error as fault:
            kind, text = type(fault).__name__, str(fault)
        except MemoryError:
            kind = Unavailable.__name__
            text = "a worker ran out of memory; use fewer workers or a smaller batch.window"
        except Exception:
            kind = Error.__name__
            text = f"a worker failed unexpectedly; please report this:\n{traceback.format_exc()}"
        return TaskFailed(task.incarnation, task.number, kind, text)

    def close(self) -> None:
        while self._executors:
            self._executors.popitem()[1].close()

    def _perform(self, task: Task) -> Result:
        identity, executor = (task.incarnation, task.number), self._executors.get(task.stream)
        if isinstance(task, PrepareTask) and task.payload and executor is None:
            resolved = ResolvedJob.unpack(bytes(task.payload[0]))
            executor = self._executors[task.stream] = JobExecutor(resolved, self._cache)
        match task:
            case PrepareTask() if executor:
                if unit_sizes := executor.dividable(task.division):
                    return Dividable(*identity, unit_sizes)
                if isinstance(result := executor.prepare_some(), Catalog):
                    return Prepared(*identity, result.pack())
                return Preparing(*identity, *result)
            case ReadTask() if executor and (task.only_shares or executor.prepared):
                started_s, waited_s = time.monotonic(), activity.storage_s
                read = executor.share if task.only_shares else executor.read
                facts = read(BlockKey(task.source, 0, task.unit, task.block))
                times = (time.monotonic() - started_s, activity.storage_s - waited_s)
                return BlockRead(*identity, facts._asdict(), *times)
            case BuildTask() if executor and executor.prepared:
                spec = ReaderSpec(task.stream, 0, task.world_size, task.per_step, task.order)
                wanted = (task.plan, task.part, task.parts, task.ranks)
                built = executor.build(spec, *wanted, task.counts_only)
                return _in_shared_memory(task, Built.of(task, built))
            case QuestionTask() if executor and executor.prepared:
                spec = ReaderSpec(task.stream, 0, 1, task.per_step, task.order)
                position = Position.unpack(task.position)
                answer = executor.answer(spec, task.question, position, task.argument)
                return Answered(*identity, answer._asdict())
        return JobUnknown(*identity)


def _in_shared_memory(task: BuildTask, built: Built) -> Built:
    """Move the payload to the file that the task was lent, if there is one and it has room."""
    if not task.memory_file or size_bytes(built.payload) < _SHARED_BYTES_MIN:
        return built
    places = shared_memory.write(shared_memory.MemoryFile(*task.memory_file), built.payload)
    return replace(built, payload=[], places=places) if places else built
