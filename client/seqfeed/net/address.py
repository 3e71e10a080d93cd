"""Addresses as users type them, checked and put in ZeroMQ's form."""

import ipaddress
import re
import socket
from contextlib import suppress

import zmq

from seqfeed.errors import Error

DEFAULT_ADDRESS = "tcp://localhost:5555"
_TCP = re.compile(
    r"(?:tcp://)?(?P<host>\[[0-9a-f:.]+(?:%[\w.-]+)?\]|[\w.*-]+):(?P<port>\d{1,5})/?", re.I
)


def normalize(address: str) -> str:
    """Check an address, and return it in ZeroMQ's form.

    `host:port` gains its scheme, and `localhost` becomes an IP address, which ZeroMQ can also bind.
    """
    address = address.strip()
    if address.startswith("ipc://"):
        if not 0 < len(address.removeprefix("ipc://").encode()) <= zmq.IPC_PATH_MAX_LEN:
            raise Error(f"the path in {address} must have 1 to {zmq.IPC_PATH_MAX_LEN} characters")
        if address.startswith(("ipc://@", "ipc://*")):
            raise Error(f"{address} names no file, so it cannot be kept private; give a path")
        return address
    match = _TCP.fullmatch(address)
    host = match["host"] if match else ""
    if not match or int(match["port"]) > 65535 or ("[" in host and _literal(host[1:-1]) is None):
        raise Error(
            f"{address!r} is not an address; write tcp://HOST:PORT, tcp://[IPV6]:PORT or ipc://PATH"
        )
    return f"tcp://{loopback() if host.lower() == 'localhost' else host}:{match['port']}"


def loopback() -> str:
    """Return this machine's host for an address: 127.0.0.1, unless it has only IPv6."""
    for family, host in ((socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1")):
        with suppress(OSError), socket.socket(family, socket.SOCK_DGRAM) as probe:
            probe.connect((host, 1))  # This looks for a route, and sends nothing.
            return bracketed(host)
    return "127.0.0.1"


def bracketed(host: str) -> str:
    """Return a host as it is written before a port, which for IPv6 is in brackets."""
    return f"[{host}]" if ":" in host else host


def host_and_port(address: str) -> tuple[str, int] | None:
    """Return the host and port of a normalized address, or None for ipc."""
    match = _TCP.fullmatch(address)
    return (match["host"].strip("[]"), int(match["port"])) if match else None


def is_named(address: str) -> bool:
    """Return whether a normalized address has a host name, which may stand for IPv4 or IPv6."""
    tcp = host_and_port(address)
    return tcp is not None and tcp[0] != "*" and _literal(tcp[0]) is None


def is_loopback(address: str) -> bool:
    """Return whether only this machine can reach a normalized address."""
    if not (tcp := host_and_port(address)):
        return True
    literal = _literal(tcp[0])
    return literal is not None and literal.is_loopback


def _literal(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None
