"""The edges around the three cores, as fakes. Each checks its core's invariants at every event."""

from dataclasses import replace
from functools import partial

from seqfeed.net.protocol import HEARTBEAT_S, ReaderSpec
from seqfeed.net.reader import Reader
from seqfeed.net.wire import size_bytes
from seqfeed_service.coordinator.session import IN_FLIGHT_MAX
from seqfeed_service.protocol.tasks import BlockRead, BuildTask, Built, Died
from seqfeed_service.worker.core import Worker
from seqfeed_service.worker.runner import Runner
from simulation.library import UNIT_BLOCKS

_TICK_S = HEARTBEAT_S + 0.001


class Hub:
    """A coordinator."""

    def __init__(self, network, library, names, memory_bytes, has_shared_cache):
        self.shared = set() if has_shared_cache else None
        self.network = network
        self.peers = {}
        self.asked_for = set()  # The stream, world size and rank of each of its readers.
        self.builds = 0
        self._will_step = False
        self._new_core = partial(library.coordinator, names, memory_bytes)
        self._memory_bytes = memory_bytes
        self._largest_build_bytes = 0
        self.start()
        self._tick()

    def start(self):
        self.core = self._new_core(self.network.random.getrandbits(60) + 1, self.network.now_s)

    def kill(self):
        self.core = None

    def receive(self, peer, message):
        if self.core:
            if isinstance(message, Built):
                self._largest_build_bytes = max(
                    self._largest_build_bytes, size_bytes(message.payload)
                )
            self.core.handle(peer, message, self.network.now_s)
            self._check()
            if not self._will_step:  # As in the server, one step follows a run of messages.
                self._will_step = True
                self.network.later(self.network.delay_s / 2, self._step)

    def _tick(self):
        self.network.later(_TICK_S, self._tick)
        self._step()

    def _step(self):
        self._will_step = False
        if not self.core:
            return
        for peer, message in self.core.step(self.network.now_s):
            if isinstance(message, BuildTask):
                self.builds += 1
                readers = {(message.stream, message.world_size, r) for r in message.ranks}
                assert readers <= self.asked_for, "it builds for ranks that are another's"
            if node := self.peers.get(peer):
                self.network.send(partial(node.receive, peer), message)
        self._check()

    def _check(self):
        """Counts the bundles themselves, so that wrong bookkeeping cannot hide any."""
        buffer, sizes = self.core.buffer, {}
        counted_bytes = extra_bytes = 0
        for build in buffer.builds.values():
            for bundles in build.bundles.values():
                for bundle in bundles:
                    size = sizes[id(bundle.frames)] = size_bytes(bundle.frames)
                    counted_bytes += size
        for session in self.core.readers.sessions.values():
            for delivery, _ in session._pending:
                size = sizes[id(delivery.payload)] = size_bytes(delivery.payload)
                counted_bytes += size
            if in_flight := list(map(size_bytes, session._in_flight)):
                assert len(in_flight) <= IN_FLIGHT_MAX
                counted_bytes += sum(in_flight)
                extra_bytes += sum(in_flight) - max(in_flight)
        assert sum(sizes.values()) <= self._memory_bytes + self._largest_build_bytes, "over budget"
        assert extra_bytes <= self._memory_bytes // 4, "too much is in flight"
        assert buffer.held_bytes == counted_bytes
        for name, job in self.core.jobs.items():
            if job.division.is_over and not job.catalog:
                blocks = {(name, u, n) for u, count in enumerate(UNIT_BLOCKS) for n in range(count)}
                assert blocks <= self.shared, "the division ended with blocks left out"


class Node:
    """What a Link does for a core."""

    def __init__(self, hub, core):
        self.hub, self.network, self.core = hub, hub.network, core
        self.is_alive = True
        self.is_cut_off = False
        self._thaws_at_s = 0.0
        self.reconnect()
        self.network.later(0, self._tick)

    def reconnect(self):
        self.peer = b"%d" % len(self.hub.peers)
        self.hub.peers[self.peer] = self

    def freeze(self, for_s):
        self._thaws_at_s = self.network.now_s + for_s

    def receive(self, peer, message):
        if peer == self.peer and not self.is_cut_off:
            self.act(self._on_message, message)

    def act(self, action, *arguments):
        """A frozen process does it all when it thaws."""
        if not self.is_alive:
            return
        if (frozen_s := self._thaws_at_s - self.network.now_s) > 1e-9:
            self.network.later(frozen_s, self.act, action, *arguments)
            return
        action(*arguments)
        self.work()
        if self.core.outbox:
            outbox, self.core.outbox = self.core.outbox, []
            for message in () if self.is_cut_off else outbox:
                self.network.send(partial(self.hub.receive, self.peer), message)

    def work(self):
        raise NotImplementedError

    def _on_message(self, message):
        self.core.on_message(message, self.network.now_s)

    def _tick(self):
        self.act(self._on_tick)

    def _on_tick(self):
        self.core.on_tick(self.network.now_s)
        self.network.later(_TICK_S, self._tick)


class WorkerNode(Node):
    def __init__(self, hub, task_s):
        self.name, self.task_s = f"worker-{len(hub.peers)}", task_s
        self.ticks, self.note = 0, ""
        self.hangs = self.crawls = False
        # Now and then, a node was started without the others' shared cache.
        self._runner = Runner(hub.shared if hub.network.random.random() < 0.9 else None)
        self._is_busy = False
        super().__init__(hub, Worker(self.name, "host", 1, self, lambda: (0.0, 0)))

    def kill(self, is_reported):
        self.is_alive = False
        if is_reported:
            self.network.send(partial(self.hub.receive, b""), Died(self.name, "was killed", ""))

    def work(self):
        if self.core.dismissed:
            self.is_alive = False
            WorkerNode(self.hub, self.task_s)
        elif not self._is_busy and (task := self.core.next_task()):
            self._is_busy = True
            self.ticks += 1
            if not self.hangs:
                took_s = (4 if self.crawls else self.task_s) * (0.5 + self.network.random.random())
                self.network.later(took_s, self.act, self._finish, task, took_s)

    def _finish(self, task, took_s):
        self._is_busy = False
        result = self._runner.run(task)
        if isinstance(result, BlockRead):  # The real clock must not steer the simulation.
            result = replace(result, took_s=took_s, storage_s=0.0)
        self.core.finish(result)


class Trainer(Node):
    """Reads `count` items of its script from `index` on, and compares each."""

    def __init__(
        self, hub, library, spec: ReaderSpec, script, index, count, prefetch_bytes, item_s
    ):
        self.left, self.item_s = count, item_s
        self.is_paused = False
        self._library, self.script, self._prefetch_bytes = library, script, prefetch_bytes
        self._is_busy = self._has_asked = False
        self._changes = []  # These have yet to be made before the next item.
        hub.asked_for.add((spec.stream, spec.world_size, spec.rank))
        serial = hub.network.random.getrandbits(60)
        super().__init__(hub, Reader(spec, prefetch_bytes, serial, hub.network.now_s))
        self.seek(index)

    @property
    def is_done(self):
        return self.left <= 0 and not (self._has_asked or self._changes)

    def seek(self, index, *, skips=False):
        self._index, self._skips, self._changes = index, skips, []
        self.core.seek(self.script.positions[index], allow_changes=False, counts_only=skips)

    def skip(self):
        """Pass over what comes, up to the next change or seek."""
        if not self._changes:
            self.seek(self._index % len(self.script.items), skips=True)

    def ask(self):
        if self._changes:  # A trainer asks one thing at a time.
            return
        self._has_asked = True
        self.core.ask(self.script.question, self.script.positions[0].at_start_of(0))

    def work(self):
        reader, items = self.core, self.script.items
        if len(reader._queue) > 1:
            held_bytes = sum([size_bytes(each.payload) for each in reader._queue])
            assert held_bytes <= self._prefetch_bytes, "the reader was sent more than its credit"
        if self._has_asked and (answer := reader.answer()):
            assert answer["steps"] == self.script.steps
            self._has_asked = False
        if self._changes and (answer := reader.answer()):
            assert answer["position"] == self._changes.pop(0)[2], "a change differs"
            self._ask_for_change() if self._changes else self.seek(self._index)
        while self.left > 0 and not (self._is_busy or self.is_paused or self._changes):
            if self._index == len(items):
                self.seek(0)
            if (delivery := reader.take()) is None:
                return
            library, world_size = self._library, reader.spec.world_size
            got = library.counts(delivery) if self._skips else library.items(delivery, world_size)
            change = next((at for at in self.script.changes if at > self._index), len(items))
            got = got[: change - self._index]
            wanted = items[self._index : self._index + len(got)]
            wanted = library.as_counts(wanted) if self._skips else wanted
            assert got == wanted, f"the stream differs at item {self._index}: {got}, not {wanted}"
            self._index += len(got)
            self.left -= len(got)
            if self._index == change < len(items):
                self._changes, self._has_asked = list(self.script.changes[change]), False
                self._ask_for_change()
            if self.item_s and got:
                self._is_busy = True
                self.network.later(self.item_s * len(got), self.act, self._rested)

    def _ask_for_change(self):
        self.core.ask("change", *self._changes[0][:2])

    def _rested(self):
        self._is_busy = False
