"""One seed's cluster and its faults: suffer them, heal, and then check that every reader ends."""

from random import Random

from seqfeed.net.protocol import ReaderSpec
from seqfeed_service.coordinator.readers import READER_SILENCE_MAX_S
from simulation.library import NAMES
from simulation.network import Network
from simulation.nodes import Hub, Trainer, WorkerNode

_HEALED_RUN_MAX_S = 300
# More could rightly end in an error, as work that workers keep dying at does.
_WORKER_FAULTS_MAX = 4
_SHAPES = [(1, 1), (1, 2), (2, 2), (2, 4), (3, 3)]  # World size and per_step.


class Cluster:
    def __init__(self, library, seed):
        self._library, self._random = library, Random(seed)
        pick, network = self._random.choice, Network(self._random)
        self.network = network
        network.delay_s, network.encodes = pick([0.001, 0.02]), seed % 16 == 0
        network.drop, network.repeat, network.straggle = (pick([0, 0.02, 0.1]) for _ in range(3))
        self._faults_s = pick([1, 1, 2, 2, 3, 12])
        self._worker_faults = 0
        self._has_hung = False

        names = self._random.sample(NAMES, pick([1, 1, 1, 2]))
        budgets = [1, 3_000, 10_000, 1 << 20]
        self.hubs = [
            Hub(network, library, names, pick(budgets), pick([False, True]))
            for _ in range(pick([1, 1, 1, 2]))
        ]
        for hub in self.hubs:
            for _ in range(pick([1, 2, 2, 3])):
                self._at(pick([0, 0, 1]), WorkerNode, hub, pick([0.01, 0.05, 0.05, 0.2]))
        self.trainers = []
        for name in names:
            self._plan_run(name)
        faults = [getattr(self, name) for name in dir(self) if name.startswith("_fault_")]
        for _ in range(self._random.randint(1, 6)):
            self._at(1, pick(faults))

    def run(self):
        network = self.network
        network.run_until(lambda: False, self._faults_s)
        network.heal()
        # Readers that are paused stay so until the rest are done: no reader waits for another.
        for which in ("that run", "that had paused"):
            awaited = [each for each in self.trainers if not each.is_paused]

            def is_done(awaited=awaited):
                while awaited and awaited[-1].is_done:
                    awaited.pop()
                return not awaited

            assert network.run_until(is_done, network.now_s + _HEALED_RUN_MAX_S), (
                f"readers {which} are stuck, waiting for {awaited[-1].core.waiting_for}"
            )
            for trainer in self.trainers:
                trainer.is_paused = False
        assert all(each.is_done for each in self.trainers)
        for core in filter(None, (hub.core for hub in self.hubs)):
            for second in range(0, int(READER_SILENCE_MAX_S) + 5, 2):
                core.step(network.now_s + second)
            left = (core.readers.sessions, core.buffer.builds, core.buffer.held_bytes)
            left += tuple(core.schedulers[n]._reads for n, job in core.jobs.items() if job.catalog)
            assert not any(left), f"with everyone gone, the coordinator still holds {left}"

    def _at(self, share, action, *arguments):
        """At some time within the first `share` of the faulty period."""
        self.network.later(self._random.random() * share * self._faults_s, action, *arguments)

    def _plan_run(self, name):
        pick = self._random.choice
        world_size, per_step = pick(_SHAPES)
        is_resumed, count = pick([False, False, True]), pick([4, 8, 16])
        start, item_s = pick([0, self._random.random()]), pick([0, 1, 1]) * self._faults_s / count
        twins = [self._random.randrange(world_size)] * pick([0, 0, 1])
        for rank in [*range(world_size), *twins]:
            spec = ReaderSpec(name, rank, world_size, per_step, None)
            script = self._library.script(name, rank, world_size, per_step, is_resumed)
            reading = (int(start * len(script.items)), count, pick([0, 1_500, 5_000]), item_s)
            self._at(
                pick([0, 0, 0, 1]),
                self._join,
                self.hubs[rank % len(self.hubs)],
                spec,
                script,
                reading,
            )

    def _join(self, hub, spec, script, reading):
        self.trainers.append(Trainer(hub, self._library, spec, script, *reading))

    def _victim(self, kind):
        nodes = [node for hub in self.hubs for node in hub.peers.values()]
        nodes = [node for node in nodes if isinstance(node, kind) and node.is_alive]
        self._worker_faults += kind is WorkerNode
        is_spared = kind is WorkerNode and self._worker_faults > _WORKER_FAULTS_MAX
        return self._random.choice(nodes) if nodes and not is_spared else None

    def _a_while_s(self):
        """Now and then longer than the silence that the coordinator puts up with."""
        return self._random.choice([0.3, 1, 3, 12]) * (1 + self._random.random() / 4)

    def _fault_worker_is_killed(self):
        if worker := self._victim(WorkerNode):
            worker.kill(is_reported=self._random.random() < 0.7)
            self.network.later(self._random.random(), WorkerNode, worker.hub, worker.task_s)

    def _fault_worker_crawls(self):
        if worker := self._victim(WorkerNode):
            self.network.later(5, setattr, worker, "crawls", False)
            worker.crawls = True

    def _fault_worker_hangs(self):
        if (
            not self._has_hung
            and self._random.random() < 0.3
            and (worker := self._victim(WorkerNode))
        ):
            worker.hangs = self._has_hung = True

    def _fault_node_freezes(self):
        if node := self._victim(self._random.choice([WorkerNode, Trainer])):
            node.freeze(self._a_while_s())

    def _fault_node_is_cut_off(self):
        if node := self._victim(self._random.choice([WorkerNode, Trainer])):
            node.is_cut_off = True
            self.network.later(self._a_while_s(), setattr, node, "is_cut_off", False)

    def _fault_node_reconnects(self):
        if node := self._victim(self._random.choice([WorkerNode, Trainer])):
            node.reconnect()

    def _fault_coordinator_restarts(self):
        hub = self._random.choice(self.hubs)
        hub.kill()
        self.network.later(self._random.choice([0, 0.1, 1.5]), hub.start)

    def _fault_trainer_pauses(self):
        if trainer := self._victim(Trainer):
            trainer.is_paused = True

    def _fault_trainer_seeks(self):
        if trainer := self._victim(Trainer):
            trainer.left = max(trainer.left, 4)
            trainer.act(trainer.seek, self._random.randrange(len(trainer.script.items)))

    def _fault_trainer_skips(self):
        if trainer := self._victim(Trainer):
            trainer.left = max(trainer.left, 8)
            trainer.act(trainer.skip)

    def _fault_trainer_asks(self):
        if trainer := self._victim(Trainer):
            trainer.ask()


def simulate(library, seed):
    cluster = Cluster(library, seed)
    try:
        cluster.run()
    except Exception as failure:
        replay = f"python tests/simulate.py {seed} {seed + 1}"
        failure.add_note(f"at {cluster.network.now_s:.3f} s of seed {seed}; replay with `{replay}`")
        raise
    return cluster
