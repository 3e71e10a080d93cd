"""The thread between a protocol core and its socket."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import zmq

from seqfeed.net import link
from seqfeed.net.protocol import Status, StatusRequest
from seqfeed.net.wire import pack, unpack
from seqfeed_service.launch.ask import Messenger


def test_what_a_wait_has_to_say_goes_out_before_the_next_tick(monkeypatch):
    """Such as the first credit of a reader that held back, when its trainer asks for a batch."""
    monkeypatch.setattr(link, "TICK_S", 30)
    unsent = [StatusRequest()]

    def ask_once(messenger):
        if unsent:
            messenger.outbox.append(unsent.pop())
        return messenger.reply

    with zmq.Context() as context, context.socket(zmq.ROUTER) as service:
        service.linger = 0
        address = f"tcp://127.0.0.1:{service.bind_to_random_port('tcp://127.0.0.1')}"
        with closing(link.Link(address, Messenger())) as own, ThreadPoolExecutor(1) as trainer:
            time.sleep(0.2)  # The handshake wakes the thread too.
            reply = trainer.submit(own.wait, ask_once)
            came_at_once = service.poll(5000)
            peer, *frames = service.recv_multipart()
            service.send_multipart([peer, *pack(Status({}))])
            assert (unpack(frames), reply.result()) == (StatusRequest(), Status({}))
    assert came_at_once
