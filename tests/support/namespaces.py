"""Hosts of a test's own: network namespaces with no route to anything but each other.

Each is held by a process and has no name, so the kernel removes it when the test ends in any way.
"""

import json
import os
import shutil
import subprocess
from contextlib import contextmanager

import pytest

from support.processes import wait_until


def _can_make_namespaces():
    tools = all(map(shutil.which, ("ip", "unshare", "nsenter")))
    return (
        tools and subprocess.run(["unshare", "--net", "true"], capture_output=True).returncode == 0
    )


needs_namespaces = pytest.mark.skipif(
    not _can_make_namespaces(), reason="needs root, iproute2 and util-linux"
)


class Host:
    def __init__(self, pid):
        self.pid = pid

    def command(self, *arguments):
        return ["nsenter", f"--net=/proc/{self.pid}/ns/net", *map(str, arguments)]

    def run(self, *arguments, **options):
        command = self.command(*arguments)
        return subprocess.run(command, capture_output=True, text=True, timeout=150, **options)

    def ip(self, line):
        return self.run("ip", *line.split(), check=True).stdout

    def interfaces_up(self):
        return [link["ifname"] for link in json.loads(self.ip("-json link show up")) if link]


@contextmanager
def new_host():
    """With loopback alone."""
    with subprocess.Popen(["unshare", "--net", "cat"], stdin=subprocess.PIPE) as holder:
        ours = os.readlink("/proc/self/ns/net")
        wait_until(lambda: os.readlink(f"/proc/{holder.pid}/ns/net") != ours)
        host = Host(holder.pid)
        host.ip("link set lo up")
        assert host.interfaces_up() == ["lo"]
        yield host


class Switch:
    """A bridge, in a namespace of its own."""

    def __init__(self, host):
        self._host = host
        host.ip("link add switch up type bridge")

    def plug(self, host, address):
        self._host.ip(f"link add p{host.pid} up type veth peer name eth0 netns {host.pid}")
        host.ip(f"address add {address}/24 dev eth0")
        host.ip("link set eth0 up")
        self.heal(host)

    def cut(self, host):
        """Its link stays up, and its packets vanish: neither end is told."""
        self._host.ip(f"link set p{host.pid} nomaster")

    def heal(self, host):
        self._host.ip(f"link set p{host.pid} master switch")
