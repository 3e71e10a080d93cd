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
        if address.startswith(("ipc://@", "ipc://*")):
            raise Error(f"{address} names no file, so it cannot be kept private; give a path")
        return address
    match = _TCP.fullmatch(address)
    if not match or int(match["port"]) > 65535:
        raise Error(f"{address!r} is not an address; write tcp://HOST:PORT or ipc://PATH")
    host = "127.0.0.1" if match["host"].lower() == "localhost" else match["host"]
    return f"tcp://{host}:{match['port']}"


def host_and_port(address: str) -> tuple[str, int] | None:
    """Of a normalized address, as the socket module takes them. None for ipc."""
    match = _TCP.fullmatch(address)
    return (match["host"].strip("[]"), int(match["port"])) if match else None


def is_loopback(address: str) -> bool:
    """Whether only this machine can reach a normalized address."""
    place = host_and_port(address)
    if not place:
        return True
    try:
        return ipaddress.ip_address(place[0]).is_loopback
    except ValueError:
        return False
