"""A real coordinator core and real workers' cores, moved by hand, one event at a time."""

import time
from collections import defaultdict
from functools import partial
from types import SimpleNamespace
from unittest.mock import patch

from seqfeed import Loader, feed
from seqfeed.net.protocol import PROTOCOL_VERSION, Credit, Open, ReaderSpec
from seqfeed.net.wire import pack, unpack
from seqfeed.state import Position
from seqfeed_service.cache.cache import Cache
from seqfeed_service.coordinator.core import MEMORY_BYTES, Coordinator
from seqfeed_service.job.resolve import resolve
from seqfeed_service.protocol.tasks import Died, PrepareTask
from seqfeed_service.worker.core import Worker
from seqfeed_service.worker.runner import Runner


class Rig:
    """Messages arrive at once. A worker runs a task only when it is told to."""

    def __init__(self, job, memory_bytes=MEMORY_BYTES, cache=None):
        self.now_s = 0.0
        self.core = Coordinator([resolve(job)], memory_bytes, 1, self.now_s)
        self.workers, self.signs, self.credits = {}, {}, {}
        self.inboxes = defaultdict(list)
        self.runner = Runner(Cache(cache))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.runner.close()

    def send(self, name, message):
        self.core.handle(name.encode(), unpack(pack(message)), self.now_s)
        for peer, reply in self.core.step(self.now_s):
            if worker := self.workers.get(peer.decode()):
                worker.on_message(unpack(pack(reply)), self.now_s)
            else:
                self.inboxes[peer.decode()].append(unpack(pack(reply)))

    def got(self, name, kind):
        return [each for each in self.inboxes[name] if isinstance(each, kind)]

    def join(self, name, *, prepare=True):
        self.signs[name] = SimpleNamespace(ticks=0, note="")
        self.workers[name] = Worker(name, "host", 1, self.signs[name], lambda: (0.0, 0))
        self._send_heartbeat(name)
        while prepare and isinstance(self.task(name), PrepareTask):
            self.run(name)

    def kill(self, name, doing=""):
        del self.workers[name]
        self.send("supervisor", Died(name, "was killed", doing))

    def task(self, name):
        return self.workers[name].next_task()

    def run(self, name, result=None):
        """Finish the worker's next task: with `result`, or else truly."""
        worker = self.workers[name]
        worker.finish(result or self.runner.run(worker.next_task()))
        self.send(name, worker.outbox.pop())

    def drain(self, name):
        """Returns how many tasks there were."""
        for count in range(1000):
            if not self.task(name):
                return count
            self.run(name)
        raise AssertionError("the work never ends")

    def open(self, name, position=None, room_bytes=1 << 20, **fields):
        """With `room_bytes=None`, the reader grants nothing."""
        position = position or Position()
        spec = {"stream": None, "rank": 0, "world_size": 1, "per_step": None, "order": None}
        rest = {"version": PROTOCOL_VERSION, "session": 1, "allow_changes": False, "steers": True}
        packed = position.pack() if isinstance(position, Position) else position
        request = Open(position=packed, **(spec | rest | fields))
        self.send(name, request)
        self.grant(name, 0, room_bytes, session=request.session)

    def grant(self, name, received, room_bytes, *, epoch=0, session=1, waited_s=0.0):
        is_empty = room_bytes is not None
        credit = Credit(session, received, room_bytes or 0, is_empty, epoch, True, waited_s)
        self.credits[name] = credit
        self.send(name, credit)

    def wait(self, seconds, silent=()):
        """Time passes, and all but the `silent` send heartbeats."""
        for _ in range(seconds):
            self.now_s += 1
            for name in [name for name in self.workers if name not in silent]:
                self._send_heartbeat(name)
            for name in self.credits.keys() - set(silent):
                self.send(name, self.credits[name])

    def _send_heartbeat(self, name):
        self.workers[name].on_tick(self.now_s)
        self.send(name, self.workers[name].outbox.pop())


def loader_on(rig, rank=0, world_size=1):
    """A real Loader. While it waits, the rig's workers take turns at their tasks."""
    with patch.object(feed, "Link", partial(_Link, rig)):
        spec = ReaderSpec(None, rank, world_size, None, None)
        return Loader(feed.RemoteFeed(f"rank {rank}", spec, 100, 0), rank, world_size)


class _Link:
    def __init__(self, rig, name, reader, _key):
        self._rig, self._name, self._reader = rig, name, reader
        self._started_s = time.monotonic()

    def post(self, call):
        call(self._reader)
        self._exchange()

    def wait(self, poll):
        rig, reader = self._rig, self._reader
        for _ in range(1000):
            if (result := poll(reader)) is not None:
                return result
            if self._exchange():
                continue
            if not [rig.run(name) for name in rig.workers if rig.task(name)]:
                rig.wait(1)
                reader.on_tick(self._started_s + rig.now_s)
        raise AssertionError(f"{self._name} is stuck, waiting for {reader.waiting_for}")

    def close(self):
        pass

    def _exchange(self):
        """Returns whether the reader has heard anything."""
        reader, inbox = self._reader, self._rig.inboxes[self._name]
        while reader.outbox:
            self._rig.send(self._name, reader.outbox.pop(0))
        heard, inbox[:] = inbox[:], []
        for message in heard:
            reader.on_message(message, self._started_s + self._rig.now_s)
        return bool(heard)
