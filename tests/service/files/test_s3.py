"""Shards in an object store: a real S3 server on loopback, behind a relay that can fail."""

import gzip
import json
import select
import socket
import socketserver
import sys
import threading
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import seqfeed
from support.jobs import reference, snapshots, write_job
from support.processes import run_seqfeed, running, serving, wait_until
from support.web import s3_environment

WEED = Path(sys.prefix, "seaweedfs/bin/weed")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not WEED.exists(), reason="tests/setup/seaweedfs.sh needs micromamba"),
]
UPLOAD = """
import sys, time, s3fs
store = s3fs.S3FileSystem()
for _ in range(300):  # The server listens before it can store.
    try:
        store.makedirs("corpus", exist_ok=True)
        sys.exit(store.put(sys.argv[1], "corpus/", recursive=True) and None)
    except OSError:
        time.sleep(0.2)
sys.exit("the S3 server did not start")
"""


def free_ports(count):
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in held]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    """The server's port, and the local folder whose `data` it holds in the bucket `corpus`."""
    folder = tmp_path_factory.mktemp("s3")
    (folder / "data/text").mkdir(parents=True)
    for shard in (1, 2, 10):
        lines = "".join(f"pair {shard} {n}\tPaar {n * n}\n" for n in range(300))
        (folder / f"data/text/part{shard}.tsv.gz").write_bytes(gzip.compress(lines.encode()))
    (folder / "data/text/_SUCCESS").write_text("done")
    pq.write_table(pa.table({"src": ["a", "bc"], "trg": ["d", "ef"]}), folder / "data/more.parquet")
    identity = {
        "name": "test",
        "credentials": [{"accessKey": "dummy", "secretKey": "dummy-secret"}],
        "actions": ["Admin", "Read", "List", "Write"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [
        f"{part}.port{kind}"
        for part in ("s3", "master", "volume", "filer")
        for kind in ("", ".grpc")
    ]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    flags = ports | {
        "ip": "127.0.0.1",
        "ip.bind": "127.0.0.1",
        "dir": folder,
        "s3": "true",
        "s3.config": folder / "s3.json",
        "s3.port.iceberg": 0,
        "s3.localSocket": folder / "s3.sock",
        "filer.localSocket": folder / "filer.sock",
        "master.telemetry": "false",
        "master.volumeSizeLimitMB": 16,
    }
    port = ports["s3.port"]
    with running([WEED, "server", *(f"-{k}={v}" for k, v in flags.items())], cwd=folder) as server:
        wait_until(lambda: is_listening(port) or server.process.poll() is not None, 120)
        with running(
            [sys.executable, "-c", UPLOAD, folder / "data"], env=s3_environment(port)
        ) as upload:
            assert upload.process.wait(120) == 0, upload.log() + server.log()
        yield port, folder
    for number in ports.values():  # It leaves sockets of its own there when it is killed.
        for path in Path("/tmp").glob(f"seaweedfs-*-{number}.sock"):
            path.unlink()


@contextmanager
def relay(port, fail_every):
    """Passes requests on, but answers every nth by dropping the connection."""
    seen = {"requests": 0, "dropped": 0}

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", port)) as server, suppress(OSError):
                while ready := select.select([self.request, server], [], [], 30)[0]:
                    if not (content := ready[0].recv(1 << 16)):
                        return
                    seen["requests"] += ready[0] is self.request
                    if ready[0] is self.request and seen["requests"] % fail_every == 0:
                        seen["dropped"] += 1
                        return
                    (server if ready[0] is self.request else self.request).sendall(content)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_address[1], seen
        server.shutdown()


def job_at(folder, name, root, text="text"):
    sources = {
        "text": {"files": f"{root}/{text}", "columns": ["src", "trg"], "shuffle_span": 1},
        "more": {"files": f"{root}/more.parquet"},
    }
    fields = {field: {"tokenizer": "bytes"} for field in ("src", "trg")}
    return write_job(
        folder, name, fields=fields, sources=sources, batch={"max_tokens": 400, "window": 300}
    )


@pytest.mark.parametrize(("text", "fail_every"), [("text", 10**9), ("text/*.gz", 5)])
def test_a_bucket_gives_the_stream_of_local_files_also_through_faults(
    s3, tmp_path, text, fail_every
):
    port, folder = s3
    with reference(job_at(tmp_path, "local", folder / "data"), cache=tmp_path / "local") as loader:
        head, state, tail = next(iter(loader)).ids, loader.state_dict(), snapshots(loader, 2)
    job = job_at(tmp_path, "remote", "s3://corpus/data", text)
    with (
        relay(port, fail_every) as (relayed, seen),
        serving(job, workers=1, env=s3_environment(relayed)) as service,
        seqfeed.connect(service.address) as loader,
    ):
        assert next(iter(loader)).ids.tolist() == head.tolist()
        loader.load_state_dict(state)  # The same content, so the same data.
        assert snapshots(loader, 2) == tail
    assert bool(seen["dropped"]) == (fail_every == 5)


@pytest.mark.parametrize(
    ("text", "secret", "message"),
    [
        ("nothing*.tsv", "dummy-secret", "matches no file"),
        ("gone.tsv", "dummy-secret", "there is no file s3://corpus/data/gone.tsv"),
        ("text/*.gz", "wrong", "check the credentials"),
    ],
)
def test_a_mistake_in_a_url_or_credentials_is_one_message(s3, tmp_path, text, secret, message):
    job = job_at(tmp_path, "remote", "s3://corpus/data", text)
    result = run_seqfeed("prepare", job, env=s3_environment(s3[0], secret))
    assert (result.returncode, len(result.stderr.splitlines())) == (1, 1), result.stderr
    assert message in result.stderr
