"""Addresses as users type them, checked and put in ZeroMQ's form."""

import ipaddress
import re

import zmq

from seqfeed.errors import Error

DEFAULT_ADDRESS = "tcp://127.0.0.1:5555"
_TCP = re.compile(r"(?:tcp://)?(?P<host>\[[0-9a-f:.]+\]|[\w.*-]+):(?P<port>\d{1,5})/?", re.I)


def normalize(address: str) -> str:
    """`host:port` gains its scheme. `localhost` becomes 127.0.0.1, which ZeroMQ can also bind."""
    address = address.strip()
    if address.startswith("ipc://"):
        if not 0 < len(address.removeprefix("ipc://").encode()) <= zmq.IPC_PATH_MAX_LEN:
            raise Error(f"the path in {address} must have 1 to {zmq.IPC_PATH_MAX_LEN} characters")
        return address
    match = _TCP.fullmatch(address)
    if not match or int(match["port"]) > 65535:
        raise Error(f"{address!r} is not an address; write tcp://HOST:PORT or ipc://PATH")
    host = "127.0.0.1" if match["host"].lower() == "localhost" else match["host"]
    return f"tcp://{host}:{match['port']}"


def is_loopback(address: str) -> bool:
    """Whether only this machine can reach a normalized address."""
    match = _TCP.fullmatch(address)
    if not match:
        return True
    try:
        return ipaddress.ip_address(match["host"].strip("[]")).is_loopback
    except ValueError:
        return False
