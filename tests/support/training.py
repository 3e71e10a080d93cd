"""The jobs that real ranks train on, the steps that they must make, and what they left behind."""

import json
from collections import defaultdict

import numpy as np

from support.jobs import ids, reference, write_job, write_jsonl
from support.steering import take_steps

_RANDOM = np.random.default_rng(0)
DOCUMENTS = [_RANDOM.integers(1, 32, n).tolist() for n in _RANDOM.choice([2, 3, 5, 9, 30], 62)]
VALIDATION = 13  # The first documents. The last step has one.
# The weights that a callback sets after so many steps, and the step whose checkpoint is resumed.
STEERING = {"calls": {"2": {"b": 0}, "6": {"a": 0, "b": 1}, "7": {"a": 3}}, "save": 6}
QUIET = {
    "OMP_NUM_THREADS": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "CUDA_VISIBLE_DEVICES": "",
    "JAX_PLATFORMS": "cpu",
}
TORCHRUN = [
    *("-m", "torch.distributed.run", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"),
    "--local-addr=127.0.0.1",
]


def write_jobs(folder):
    def job(name, documents, batch, label=None, **keys):
        records = [{"input_ids": d} | ({"labels": label(d)} if label else {}) for d in documents]
        sources = {"all": {"files": write_jsonl(folder / f"{name}.jsonl", records)}}
        return write_job(folder, name, sources=sources, batch=batch, **keys)

    # The last window has two examples for four batches.
    steps = {"max_tokens": 40, "per_step": 4, "window": 30, "balance": False}
    job("skewed", DOCUMENTS, {"max_tokens": 40, "window": 20})
    job("two", DOCUMENTS[:2], {"max_tokens": 40})
    held_out, rows = DOCUMENTS[:VALIDATION], {"max_rows": 3, "window": 12}
    halves = {
        name: {"files": "train.jsonl", "split": split, "split_by": "position", "weight": 1}
        for name, split in (("a", [0, 0.5]), ("b", [0.5, 1]))
    }

    def phased(name, **batch):
        phases = [{"name": "one", "until": {"steps": 9}}, {"name": "two", "until": {"steps": 8}}]
        phases[1] |= {"batch": {"max_tokens": 60} | batch}
        return write_job(folder, name, sources=halves, batch=steps, phase=phases)

    return [
        phased("phases"),
        phased("phases-per-step", per_step=2),
        job("train", DOCUMENTS, steps),
        job("train-pairs", DOCUMENTS, steps, label=list),
        job("train-classes", DOCUMENTS, steps, label=lambda d: d[0] % 2),
        job("validation", held_out, rows, evaluate=True),
        job("validation-pairs", held_out, rows, label=list, evaluate=True),
        job("validation-classes", held_out, rows, label=lambda d: d[0] % 2, evaluate=True),
        job("packed", DOCUMENTS, {"max_rows": 4}, pack={"field": "input_ids", "length": 48}),
    ]


def make_plan(folder):
    with reference(folder / "train.toml", cache=folder / "cache") as loader:
        batches = [batch for _ in range(2) for batch in loader]
    assert any(batch.filler for batch in batches)
    steps = [sorted(ids(batches[start : start + 4])) for start in range(0, len(batches), 4)]
    last = sum(batch.epoch == 0 for batch in batches) // 4
    assert 3 < last < len(steps) - 2
    saves = {"middle": 3, "last": last}
    plan = {"steps": steps, "saves": saves, "kill": last + 2, "validation": [*range(VALIDATION)]}
    return plan | {"steering": STEERING}


def steered_steps(folder, stream):
    """The examples of each step, for one Loader that makes the calls of `STEERING`."""
    steps = {}
    with reference(folder / f"{stream}.toml", cache=folder / "cache") as loader:
        while batches := take_steps(loader, 1):
            steps[len(steps)] = sorted(ids(batches))
            if weights := STEERING["calls"].get(str(len(steps))):
                loader.set_weights(weights)
        assert (len(steps), loader.epoch > 1) == (17, True)
    return steps


class Runs:
    def __init__(self, folder, plan):
        self.folder, self.steps, self.saves = folder, plan["steps"], plan["saves"]

    def results(self, name, rank=0):
        return json.loads((self.folder / name / f"results-{rank}.json").read_text())

    def weights(self, name):
        return np.array(self.results(name)["weights"])

    def seen(self, name):
        """The examples of each update, over all ranks."""
        steps = defaultdict(list)
        for log in (self.folder / name).glob("seen-*"):
            for step, own in map(json.loads, log.read_text().splitlines()):
                steps[step] += [id_ for id_ in own if id_ >= 0]
        return {step: sorted(own) for step, own in steps.items()}

    def check(self, name, first_step=0, reference="reference"):
        assert self.seen(name) == dict(list(enumerate(self.steps))[first_step:])
        np.testing.assert_allclose(self.weights(name), self.weights(reference), atol=2e-5)
