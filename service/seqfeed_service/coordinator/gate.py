"""Admits only the holders of the key: CURVE, and a handler for ZAP (rfc.zeromq.org/spec/27).

CURVE alone admits whoever knows the service's public key, and ZeroMQ falls back to that when it
finds no handler. So the handler gives a user id to the connections that it admits, and each
message is checked for that id.
"""

import hmac
from contextlib import suppress

import zmq
from zmq.utils import z85

from seqfeed.net.auth import Key

_HANDLER_ADDRESS = "inproc://zeromq.zap.01"
_USER_ID = "holder"
_ANSWERS_PER_TURN_MAX = 256


class Gate:
    def __init__(self, router: zmq.Socket[bytes], key: Key) -> None:
        """Make `router` ask for the key. This must happen before it is bound."""
        self.requests: zmq.Socket[bytes] = router.context.socket(zmq.REP)
        self.requests.linger = 0
        self.requests.bind(_HANDLER_ADDRESS)
        self._peers_key = z85.decode(key.pair("peer")[0])
        router.zap_domain = b"seqfeed"
        router.curve_publickey, router.curve_secretkey = key.pair("service")
        router.curve_server = True

    def answer(self) -> None:
        """Decide on the handshakes that wait."""
        for _ in range(_ANSWERS_PER_TURN_MAX):
            if not self.requests.poll(0):
                return
            version, serial, _, _, _, mechanism, *shown = self.requests.recv_multipart()
            if mechanism == b"CURVE" and hmac.compare_digest(shown[0], self._peers_key):
                verdict = [b"200", b"OK", _USER_ID.encode()]
            else:
                verdict = [b"400", b"another key", b""]
            self.requests.send_multipart([version, serial, *verdict, b""])

    @staticmethod
    def has_admitted(frame: zmq.Frame) -> bool:
        """Return whether the handler passed the connection that this frame came over."""
        with suppress(zmq.ZMQError):
            return frame.get("User-Id") == _USER_ID
        return False
