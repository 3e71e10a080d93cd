"""A peer that misbehaves loses its connection, and no one else notices."""

import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import msgpack
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zmq
from hypothesis import given
from hypothesis import strategies as st

import seqfeed
from seqfeed.net import wire
from seqfeed.net.auth import read_key
from seqfeed.net.protocol import PROTOCOL_VERSION, Close, Credit, Delivery, Open, StatusRequest
from seqfeed.net.wire import FRAME_BYTES_MAX, Malformed, pack, unpack
from seqfeed.state import Position
from seqfeed_service.coordinator.rate_limiter import (
    BURST_MAX,
    HEADER_BYTES_MAX,
    UNREAD_MAX_S,
    Misconduct,
    RateLimiter,
)
from seqfeed_service.launch.ask import ask_status
from support.jobs import pairs_job, reference, snapshot, snapshots, write_job
from support.network import bare_server, new_key, turning
from support.processes import serving, wait_until


@contextmanager
def raw_peer(address, key_file=None):
    """A socket that does not reconnect, and a function that tells whether it was hung up on."""
    with zmq.Context() as context, context.socket(zmq.DEALER) as peer:
        peer.linger, peer.reconnect_ivl, peer.rcvhwm = 0, -1, 1
        peer.sndtimeo = 20_000
        if key := read_key(key_file):
            peer.curve_serverkey = key.pair("service")[0]
            peer.curve_publickey, peer.curve_secretkey = key.pair("peer")
        with peer.get_monitor_socket(zmq.EVENT_DISCONNECTED) as monitor:
            peer.connect(address)

            def is_cut_off():
                while peer.poll(0):  # ZeroMQ sees the end only after all that came before it.
                    peer.recv_multipart()
                return monitor.poll(0)

            try:
                yield peer, is_cut_off
            finally:
                peer.disable_monitor()


def delivery(payload):
    return Delivery(1, 0, 0, b"", 1, b"", 0, 1, 0, False, payload)


BAD_MESSAGES = {
    "empty": lambda: [b""],
    "not msgpack": lambda: [b"\xc1"],
    "unknown kind": lambda: [msgpack.packb(["Pickle", {}])],
    "wrong type": lambda: [msgpack.packb(["Close", {"session": "one"}])],
    "deeply nested": lambda: [b"\x91" * 100_000],
    "stray payload": lambda: [*pack(Close(1)), b"more"],
    "large header": lambda: [msgpack.packb(["StatusRequest", {"x": bytes(HEADER_BYTES_MAX)}])],
    "large payload": lambda: pack(delivery([bytes(FRAME_BYTES_MAX)])),
    "large frame": lambda: [bytes(FRAME_BYTES_MAX + 1000)],
}


@pytest.mark.parametrize("has_key", [False, True])
def test_a_bad_message_costs_its_sender_alone_the_connection(tmp_path, has_key):
    key = new_key(tmp_path / "key") if has_key else None
    with turning(bare_server(tmp_path, key)) as address, raw_peer(address, key) as (bystander, _):
        for name, frames in BAD_MESSAGES.items():
            with raw_peer(address, key) as (peer, is_cut_off):
                peer.send_multipart(frames())
                wait_until(is_cut_off, 20)
            bystander.send_multipart(pack(StatusRequest()))
            assert bystander.poll(20_000), name
            assert unpack(bystander.recv_multipart()).report["streams"]


def test_a_peer_that_left_does_not_cost_the_next_one_its_connection(tmp_path):
    """The system gives the second the first one's descriptor, before the bad message is read."""
    with bare_server(tmp_path) as server:
        me = psutil.Process()

        def connections():
            return [each for each in me.net_connections("tcp") if each.laddr.port == port]

        port = int(server.address.rsplit(":", 1)[1])
        with raw_peer(server.address) as (first, _):
            first.linger = 10_000
            first.send(b"\xc1")
        wait_until(lambda: len(connections()) == 1)
        with raw_peer(server.address) as (second, is_cut_off):
            wait_until(lambda: len(connections()) == 2)
            server.turn(1)
            second.send_multipart(pack(StatusRequest()))
            wait_until(lambda: server.turn(0.02) or second.poll(0), 20)
            assert not is_cut_off()


@pytest.mark.parametrize("method", ["handle", "step"])
def test_an_exception_in_the_core_does_not_end_the_service(tmp_path, caplog, method):
    server = bare_server(tmp_path)
    working = getattr(server.core, method)

    def fail_once(*_):
        setattr(server.core, method, working)
        raise ZeroDivisionError("planted")

    setattr(server.core, method, fail_once)
    with turning(server) as address:
        assert ask_status(address, 30)["streams"]
    assert "planted" in caplog.text


def test_a_flood_ends_its_connection_and_changes_no_ones_stream(tmp_path):
    job = pairs_job(tmp_path)
    with (
        serving(job, workers=1) as service,
        seqfeed.connect(service.address, prefetch_bytes=0) as loader,
        reference(job) as expected,
        raw_peer(service.address) as (peer, is_cut_off),
    ):
        batches, frames = [], pack(Close(1))

        def flood():
            with suppress(zmq.Again):
                for _ in range(1000):
                    peer.send_multipart(frames, zmq.DONTWAIT)
            return is_cut_off()

        for batch in loader:
            flood()
            batches.append(snapshot(batch))
        wait_until(flood)
        assert batches == snapshots(expected)
        service.wait_for_log("hung up on 127.0.0.1: it sent too much too fast")


def heavy_job(folder, rows, row_items, batch):
    values = np.arange(rows * row_items, dtype=np.float32)
    column = pa.ListArray.from_arrays(np.arange(rows + 1, dtype=np.int32) * row_items, values)
    pq.write_table(pa.table({"x": column}), folder / "a.parquet", use_dictionary=False)
    return write_job(folder, sources={"a": {"files": "a.parquet"}}, batch=batch)


@pytest.mark.long
@pytest.mark.parametrize("trick", ["claims to have read", "opens session after session"])
def test_a_reader_that_never_reads_stays_within_the_memory(tmp_path, trick):
    job, memory_bytes = heavy_job(tmp_path, 64, 1 << 16, {"max_rows": 2, "window": 16}), 32 << 20
    with (
        serving(job, workers=1, flags=["--memory", memory_bytes]) as service,
        seqfeed.connect(service.address, prefetch_bytes=0) as honest,
        reference(job) as expected,
        raw_peer(service.address) as (peer, _),
    ):
        assert snapshots(honest) == snapshots(expected)
        process = psutil.Process(service.process.pid)
        before_bytes = process.memory_info().rss
        for turn in range(30):
            session = 1 if trick == "claims to have read" else turn + 1
            request = Open(
                PROTOCOL_VERSION, session, None, 0, 1, None, None, Position().pack(), False
            )
            # Only a true count is believed, so it tries every likely one.
            counts = range(max(turn - 2, 0) * 8, turn * 8 + 9) if session == 1 else [0]
            for message in [request] + [
                Credit(session, count, 1 << 40, True, 1000, False, 0.0) for count in counts
            ]:
                peer.send_multipart(pack(message))
            time.sleep(0.05)  # Time to do harm in; no wait for a result.
        assert snapshots(honest, 2) == snapshots(expected, 2)
        assert process.memory_info().rss - before_bytes < memory_bytes


def test_a_batch_larger_than_a_frame_arrives_whole(tmp_path):
    job = heavy_job(tmp_path, 9, 1 << 20, {"max_rows": 9})
    with seqfeed.local(job, workers=1) as loader, reference(job) as expected:
        (batch,) = loader
        assert batch["x"].nbytes > FRAME_BYTES_MAX
        assert [snapshot(batch)] == snapshots(expected)


@given(st.lists(st.binary(max_size=20), max_size=5))
def test_frames_are_cut_and_joined_again(payload):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(wire, "FRAME_BYTES_MAX", 6)
        frames = pack(delivery(payload))
    assert all(len(frame) <= 6 for frame in frames[1:])
    assert list(map(bytes, unpack(frames).payload)) == payload


PLAIN = st.recursive(
    st.none() | st.integers(-5, 5) | st.text(max_size=3) | st.binary(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=6,
)


@given(st.sampled_from(["#pieces", "session", "window", "other"]), PLAIN, st.integers(0, 3))
def test_any_header_gives_a_message_or_is_malformed(name, value, frames):
    kind, header = msgpack.unpackb(pack(delivery([]))[0])
    with suppress(Malformed):
        message = unpack([msgpack.packb([kind, header | {name: value}]), *[b"x"] * frames])
        assert b"".join(message.payload) == b"x" * frames
        assert isinstance(message.session, int)


@dataclass
class Tracker:
    done: bool = False


def test_replies_to_deliveries_are_never_a_flood():
    limiter = RateLimiter(0)
    for _ in range(3 * BURST_MAX):
        limiter.on_sent(delivery([]), [], 0)
    for _ in range(4 * BURST_MAX):
        limiter.charge([80], 0)
    with pytest.raises(Misconduct, match="too fast"):
        limiter.charge([80], 0)


def test_credit_is_withheld_until_the_socket_drains_and_a_stall_ends_the_connection():
    limiter, credit = RateLimiter(0), Credit(1, 3, 1000, True, 0, False, 0.0)
    trackers = [Tracker() for _ in range(3)]
    for tracker in trackers:
        limiter.on_sent(delivery([bytes(100)]), [(tracker, 100)], 0)
    limited = limiter.limit(credit, 250)
    assert (limited.room_bytes, limited.empty, limiter.withheld) == (0, False, credit)
    trackers[0].done = True
    limiter.settle(UNREAD_MAX_S + 1)
    assert (limiter.limit(credit, 250).room_bytes, limiter.withheld) == (250, None)
    with pytest.raises(Misconduct, match="read nothing"):
        limiter.settle(2 * UNREAD_MAX_S + 2)
