"""Keys, and a coordinator with no workers on a thread of the test's own process."""

import re
import threading
from contextlib import contextmanager

from seqfeed.net.auth import Key, read_key, write_key
from seqfeed_service.coordinator.server import Server
from seqfeed_service.job.resolve import resolve
from support.jobs import pairs_job


def new_key(path):
    write_key(Key.generate(), path)
    return path


@contextmanager
def turning(server):
    stop = threading.Event()

    def turn():
        while not stop.is_set():
            server.turn(0.02)

    thread = threading.Thread(target=turn)
    with server:
        thread.start()
        try:
            yield server.address
        finally:
            stop.set()
            thread.join()


def bare_server(folder, key_file=None, address="tcp://127.0.0.1:0"):
    return Server([resolve(pairs_job(folder))], address, 1 << 20, read_key(key_file))


def workers_seen(service):
    return len(set(re.findall(r"worker (\S+) joined", service.log())))
