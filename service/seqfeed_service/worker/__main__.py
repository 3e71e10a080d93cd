"""One worker process, as a supervisor starts it.

Its arguments are the address, its name, the cache folder, and the descriptor of the file for its
note. The first line of its standard input is the key in hexadecimal, or empty. It exits when that
input closes, which happens however the supervisor ends. The shared cache comes in its environment.
"""

import logging
import os
import select
import socket
import sys
import threading
from functools import partial
from typing import NoReturn

from seqfeed.errors import AuthError, printable
from seqfeed.net.auth import Key
from seqfeed.net.link import TICK_S, Link
from seqfeed.net.shared_memory import machine
from seqfeed_service.cache.cache import Cache
from seqfeed_service.protocol.tasks import REFUSED_STATUS
from seqfeed_service.util.activity import activity
from seqfeed_service.util.heap import keep_freed_memory
from seqfeed_service.util.open_files import allow_open_files
from seqfeed_service.worker.core import Worker
from seqfeed_service.worker.runner import Runner


def main(address: str, name: str, cache: str, note_descriptor: str) -> None:
    logging.basicConfig(format="seqfeed worker: %(message)s")
    secret = bytes.fromhex(sys.stdin.readline())
    keep_freed_memory()
    allow_open_files()  # Each unit that streams keeps a file open.
    activity.share(int(note_descriptor))
    trainers_path = os.environ.get("SEQFEED_MODULE_PATH", "").split(os.pathsep)
    sys.path.extend(folder for folder in trainers_path if folder and folder not in sys.path)
    runner = Runner(Cache(cache))
    worker = Worker(name, socket.gethostname(), os.getpid(), activity, machine=machine())
    activity.beat()
    threading.Thread(target=_exit_when_told, args=(worker,), daemon=True).start()
    activity.doing("")
    link = Link(address, worker, Key(secret) if secret else None)
    while True:
        try:
            result = runner.run(link.wait(Worker.next_task))
        except AuthError as refusal:
            _leave(str(refusal), REFUSED_STATUS)
        link.post(partial(Worker.finish, result=result))
        del result  # Its buffers are free once sent.


def _exit_when_told(worker: Worker) -> None:
    """Exit when dismissed or when standard input closes, and meanwhile show signs of life.

    It runs on a thread of its own, since a task may never return.
    """
    while not select.select([sys.stdin], [], [], TICK_S)[0]:
        activity.beat()
        if dismissal := worker.dismissed:
            _leave(dismissal.reason, REFUSED_STATUS if dismissal.for_good else 1)
    os._exit(0)


def _leave(reason: str, status: int) -> NoReturn:
    print(f"seqfeed worker: {printable(reason)}", file=sys.stderr, flush=True)
    os._exit(status)


if __name__ == "__main__":
    main(*sys.argv[1:])
