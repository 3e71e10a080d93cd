"""A tf.data service on this machine. Run as a module, it is one worker.

It is reached over loopback, but TensorFlow's servers listen on every interface and have no option
against that.
"""

import importlib
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import tensorflow as tf

WORKERS_MAX = 64
service = tf.data.experimental.service
Distribute = Callable[[tf.data.Dataset], tf.data.Dataset]


def own_share(dataset: tf.data.Dataset) -> tf.data.Dataset:
    """Mark where each worker takes its share of the windows of ids."""
    # A worker fails if it gets none, as with tiny data. So each gets an empty one, and drops it.
    empty = tf.data.Dataset.from_tensors(tf.zeros([0], tf.int32)).repeat(WORKERS_MAX)
    hint = tf.data.experimental.SHARD_HINT
    return dataset.concatenate(empty).shard(hint, hint).filter(lambda ids: tf.size(ids) > 0)


@contextmanager
def running(workers: int, *op_modules: str) -> Iterator[Distribute]:
    """The dispatcher only hands out tasks, so it stays here and saves a process."""
    config = service.DispatcherConfig(worker_addresses=["localhost:%port%"] * workers)
    dispatcher = service.DispatchServer(config)
    with ExitStack() as stack:
        command = [sys.executable, "-m", __name__, dispatcher.target.split("://")[1], *op_modules]
        processes = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(workers)]
        for process in processes:
            stack.enter_context(process)
            stack.callback(process.kill)
        if not all(process.stdout.readline() for process in processes):
            raise RuntimeError("a tf.data worker did not start")
        # Compression only costs time on loopback.
        yield service.distribute(service.ShardingPolicy.HINT, dispatcher.target, compression=None)


if __name__ == "__main__":
    for module in sys.argv[2:]:
        importlib.import_module(module)
    # A worker learns of a job with its next heartbeat, which by default comes in 30 seconds.
    worker = service.WorkerServer(service.WorkerConfig(sys.argv[1], heartbeat_interval_ms=100))
    print("ready", flush=True)
    worker.join()
