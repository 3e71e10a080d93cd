"""Key files, and who a service with a key lets in."""

import os
import socket
import stat
import threading
from contextlib import ExitStack, suppress

import pytest
import zmq
from zmq.utils.monitor import recv_monitor_message

import seqfeed
from seqfeed.net.auth import read_key
from seqfeed.net.protocol import StatusRequest
from seqfeed.net.wire import pack
from seqfeed_service.launch.ask import ask_status
from support.jobs import pairs_job, reference, snapshots
from support.network import bare_server, new_key, turning
from support.processes import SEQFEED, run_seqfeed, running, serving

SECRET = "000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f"
VERSION_1 = f"# A comment.\nseqfeed-key-v1:{SECRET}\n"


def private_file(path, content):
    path.write_bytes(content.encode())
    path.chmod(0o600)
    return path


def test_keygen_writes_a_private_file_and_never_replaces_one(tmp_path):
    path = tmp_path / "key"
    made = run_seqfeed("keygen", path, umask=0)
    assert made.returncode == 0
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    key = read_key(path)
    assert key.secret.hex() not in made.stdout + made.stderr
    assert repr(key) == "Key()"
    again = run_seqfeed("keygen", path)
    assert (again.returncode, read_key(path)) == (1, key)
    assert "exists" in again.stderr


@pytest.mark.parametrize(
    "content", [VERSION_1, "\ufeff" + VERSION_1.replace("\n", "\r\n"), f" seqfeed-key-v1:{SECRET}"]
)
def test_a_version_1_file_always_gives_the_same_public_keys(tmp_path, content):
    key = read_key(private_file(tmp_path / "key", content))
    assert key.pair("service")[0] == b"Xys=R]oVpfZQxgUFZ8-yEx&DWdXkCaIXD$h/)XF!"
    assert key.pair("peer")[0] == b"QNL*iqrwq<3!bxO>V/Q{-N*sj@acP0p0SHX?iL/N"


@pytest.mark.parametrize(
    ("content", "told"),
    [
        ("", "not a key file"),
        (VERSION_1 * 2, "not a key file"),
        (VERSION_1[:-5], "damaged"),
        (VERSION_1.replace("v1", "v2"), "has version 2"),
    ],
)
def test_a_bad_key_file_is_named_and_not_quoted(tmp_path, content, told):
    with pytest.raises(seqfeed.AuthError, match=told) as caught:
        read_key(private_file(tmp_path / "key", content))
    assert str(tmp_path / "key") in str(caught.value)
    assert SECRET[:16] not in str(caught.value)


def test_a_missing_or_empty_path_never_means_no_key(tmp_path):
    for path in ("", tmp_path / "absent", tmp_path):
        with pytest.raises(seqfeed.AuthError, match="cannot read the key file"):
            read_key(path)


def test_only_a_key_handed_over_by_another_user_may_be_read_by_a_group(tmp_path, monkeypatch):
    path = new_key(tmp_path / "key")
    path.chmod(0o440)
    with pytest.raises(seqfeed.AuthError, match="chmod 600"):
        read_key(path)
    monkeypatch.setattr(os, "geteuid", lambda: path.stat().st_uid + 1)
    assert read_key(path)
    path.chmod(0o444)
    with pytest.raises(seqfeed.AuthError, match="chmod 600"):
        read_key(path)


def test_holders_of_the_key_get_the_stream_and_no_process_shows_it(tmp_path):
    job, key = pairs_job(tmp_path), new_key(tmp_path / "key")
    with (
        serving(job, workers=0, flags=["--key-file", key]) as service,
        running([*SEQFEED, "worker", service.address, "--workers", 1, "--key-file", key]) as host,
        seqfeed.connect(service.address, key_file=key) as loader,
        reference(job) as expected,
    ):
        assert snapshots(loader) == snapshots(expected)
        (worker,) = host.children()
        shown = f"{worker.cmdline()} {worker.environ()} {service.log()} {host.log()}"
        assert read_key(key).secret.hex() not in shown


def test_local_takes_a_key(tmp_path):
    job, key = pairs_job(tmp_path), new_key(tmp_path / "key")
    with seqfeed.local(job, workers=1, key_file=key) as loader, reference(job) as expected:
        assert snapshots(loader) == snapshots(expected)


@pytest.mark.parametrize("transport", ["tcp", "ipc"])
@pytest.mark.parametrize(
    ("services", "peers", "told"),
    [("a", "b", "has another key"), ("a", None, "needs a key"), (None, "b", "has no key")],
)
def test_ends_that_differ_give_auth_error(tmp_path_factory, transport, services, peers, told):
    folder = tmp_path_factory.mktemp("k")
    services, peers = (name and new_key(folder / name) for name in (services, peers))
    bind = "tcp://127.0.0.1:0" if transport == "tcp" else f"ipc://{folder}/s"
    server = bare_server(folder, services, bind)
    with turning(server) as address:
        with pytest.raises(seqfeed.AuthError, match=told):
            seqfeed.connect(address, key_file=peers, timeout=20)
        with pytest.raises(seqfeed.AuthError, match=told):
            ask_status(address, 20, peers)
        assert not server.core.readers.sessions
        assert ask_status(address, 20, services)["streams"]


def test_a_worker_with_another_key_exits_and_says_why(tmp_path):
    with turning(bare_server(tmp_path, new_key(tmp_path / "a"))) as address:
        ran = run_seqfeed("worker", address, "--workers", 1, "--key-file", new_key(tmp_path / "b"))
    assert ran.returncode == 1
    assert "has another key" in ran.stderr
    assert "Traceback" not in ran.stderr


@pytest.mark.parametrize("has_handler", [True, False])
def test_the_services_public_key_alone_gets_nothing(tmp_path, has_handler):
    key = new_key(tmp_path / "key")
    server = bare_server(tmp_path, key)
    if not has_handler:
        server._router._gate.requests.unbind("inproc://zeromq.zap.01")
    with turning(server) as address, zmq.Context() as context, context.socket(zmq.DEALER) as peer:
        peer.linger = 0
        peer.curve_serverkey = read_key(key).pair("service")[0]
        peer.curve_publickey, peer.curve_secretkey = zmq.curve_keypair()
        verdicts = zmq.EVENT_HANDSHAKE_FAILED_AUTH | zmq.EVENT_HANDSHAKE_SUCCEEDED
        with peer.get_monitor_socket(verdicts) as monitor:
            peer.connect(address)
            peer.send_multipart(pack(StatusRequest()))
            admitted = recv_monitor_message(monitor)["event"] == zmq.EVENT_HANDSHAKE_SUCCEEDED
            peer.disable_monitor()
        assert admitted == (not has_handler)
        while peer.poll(500):  # Before it hangs up, the server probes with one empty frame.
            assert peer.recv_multipart() == [b""]


def test_a_proxy_whose_service_is_down_is_no_refusal(tmp_path):
    def hang_up():
        with suppress(OSError):
            while True:
                listener.accept()[0].close()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=hang_up)
        thread.start()
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        try:
            with pytest.raises(seqfeed.Unavailable):
                seqfeed.connect(address, key_file=new_key(tmp_path / "key"), timeout=1.5)
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            thread.join()


def test_no_bind_beyond_loopback_without_a_key(tmp_path):
    # The job is absent, so nothing would be bound even if the check were.
    ran = run_seqfeed("serve", tmp_path / "absent.toml", "--bind", "tcp://0.0.0.0:0")
    assert ran.returncode == 1
    assert "--key-file" in ran.stderr
    assert "--insecure" in ran.stderr


def test_an_ipc_socket_is_private_whatever_the_umask(tmp_path_factory):
    folder = tmp_path_factory.mktemp("k")
    before = os.umask(0)
    try:
        with bare_server(folder, None, f"ipc://{folder}/s"):
            assert stat.S_IMODE((folder / "s").stat().st_mode) == 0o600
    finally:
        assert os.umask(before) == 0


@pytest.mark.long
def test_a_reader_is_refused_only_while_the_service_has_another_key(tmp_path_factory):
    folder = tmp_path_factory.mktemp("k")
    job, key, address = pairs_job(folder), new_key(folder / "key"), f"ipc://{folder}/s"
    with ExitStack() as stack:
        expected = stack.enter_context(reference(job))
        with serving(job, workers=1, bind=address, flags=["--key-file", key]):
            loader = stack.enter_context(seqfeed.connect(address, key_file=key))
            assert snapshots(loader) == snapshots(expected)
        for each in (loader, expected):
            each.set_epoch(9)
        with (
            turning(bare_server(folder, new_key(folder / "other"), address)),
            pytest.raises(seqfeed.AuthError),
        ):
            next(iter(loader))
        with serving(job, workers=1, bind=address, flags=["--key-file", key]) as service:
            service.wait_for_log("rank 0 .* joined")
            assert snapshots(loader, 10) == snapshots(expected, 10)
