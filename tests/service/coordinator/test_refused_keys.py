"""The service's log says whom it turned away for their key."""

import re
import socket

import pytest
import zmq

import seqfeed
from seqfeed.net.address import host_and_port
from seqfeed.net.auth import read_key
from seqfeed_service.launch.ask import ask_status
from support.network import bare_server, new_key, turning
from support.processes import wait_until


def refuse(address, key_file):
    with pytest.raises(seqfeed.AuthError):
        ask_status(address, 20, key_file)


@pytest.mark.parametrize("transport", ["tcp", "ipc"])
@pytest.mark.parametrize(
    ("services", "peers", "told"),
    [("a", "b", "has another key"), ("a", None, "has no key"), (None, "b", "has a key")],
)
def test_a_refusal_is_logged(tmp_path_factory, caplog, transport, services, peers, told):
    folder = tmp_path_factory.mktemp("k")
    services, peers = (name and new_key(folder / name) for name in (services, peers))
    bind = "tcp://127.0.0.1:0" if transport == "tcp" else f"ipc://{folder}/s"
    with turning(bare_server(folder, services, bind)) as address:
        refuse(address, peers)
    assert re.match(
        rf"refused \d+ connections?( from 127.0.0.1)?: the peer {told}", caplog.messages[0]
    )


def test_a_peer_that_knows_only_the_services_public_key_is_named(tmp_path, caplog):
    key = new_key(tmp_path / "key")
    with (
        turning(bare_server(tmp_path, key)) as address,
        zmq.Context() as context,
        context.socket(zmq.DEALER) as peer,
    ):
        peer.curve_serverkey = read_key(key).pair("service")[0]
        peer.curve_publickey, peer.curve_secretkey = zmq.curve_keypair()
        peer.connect(address)
        wait_until(lambda: caplog.messages, timeout_s=20)
    assert caplog.messages[0].startswith(
        "refused 1 connection from 127.0.0.1: the peer has another"
    )


def test_many_refusals_make_few_lines_and_all_are_counted(tmp_path, caplog):
    other = new_key(tmp_path / "other")
    with turning(bare_server(tmp_path, new_key(tmp_path / "key"))) as address:
        for _ in range(20):
            refuse(address, other)
    counts = [int(re.match(r"refused (\d+)", line)[1]) for line in caplog.messages]
    assert len(counts) <= 3
    assert sum(counts) >= 60  # A peer tries three times before it gives up.


def test_health_checks_and_holders_of_the_key_are_not_logged(tmp_path, caplog):
    key = new_key(tmp_path / "key")
    with turning(bare_server(tmp_path, key)) as address:
        for _ in range(5):
            socket.create_connection(host_and_port(address)).close()
            ask_status(address, 20, key)
    assert not caplog.messages
