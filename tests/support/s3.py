"""A real S3 server on loopback."""

import json
import socket
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from support.processes import running, wait_until
from support.web import s3_environment

WEED = Path(sys.prefix, "seaweedfs/bin/weed")
needs_s3 = pytest.mark.skipif(not WEED.exists(), reason="tests/setup/seaweedfs.sh needs micromamba")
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


@contextmanager
def s3_server(folder, data):
    """Gives its port. It keeps its own files in `folder`, and `data` in the bucket `corpus`."""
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
        "volume.max": 64,
    }
    port = ports["s3.port"]
    with running([WEED, "server", *(f"-{k}={v}" for k, v in flags.items())], cwd=folder) as server:
        wait_until(lambda: is_listening(port) or server.process.poll() is not None, 120)
        with running([sys.executable, "-c", UPLOAD, data], env=s3_environment(port)) as upload:
            assert upload.process.wait(120) == 0, upload.log() + server.log()
        yield port
    for number in ports.values():  # It leaves sockets of its own there when it is killed.
        for path in Path("/tmp").glob(f"seaweedfs-*-{number}.sock"):
            path.unlink()
