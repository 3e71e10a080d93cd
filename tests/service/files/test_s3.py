"""Shards in an object store: a real S3 server on loopback, behind a relay that can fail."""

import gzip
import select
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import seqfeed
from support.jobs import reference, snapshots, write_job
from support.processes import run_seqfeed, serving
from support.s3 import needs_s3, s3_server
from support.streaming import noted, noting
from support.web import s3_environment

pytestmark = [pytest.mark.slow, needs_s3]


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
    with s3_server(folder, folder / "data") as port:
        yield port, folder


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


def test_a_stream_from_the_store_goes_through_a_shared_cache_in_it(s3, tmp_path):
    port, folder = s3

    def cat(root, node, *flags, **variables):
        source = {"files": f"{root}/text/*.gz", "columns": ["src", "trg"], "streaming": True}
        keys = {"prepare": [noting(tmp_path)], "batch": {"max_rows": 50}}
        job = write_job(tmp_path, sources={"a": source}, **keys)
        env = s3_environment(port) | variables
        done = run_seqfeed(*(flags or ["cat"]), job, "--cache", tmp_path / node, env=env)
        assert (done.returncode, "shared cache" in done.stderr) == (0, False), done.stderr
        return done.stdout

    shared = "s3://corpus/shared"
    cat("s3://corpus/data", "cpu", "prepare", "--shared-cache", shared)
    found = cat("s3://corpus/data", "gpu", SEQFEED_SHARED_CACHE=shared)
    assert len(noted(tmp_path)) == 900
    assert found == cat(folder / "data", "local")
    pruned = run_seqfeed("cache", "--shared-cache", shared, "--prune", 0, env=s3_environment(port))
    assert "0 bytes in 0 entries" in pruned.stdout
    assert "freed 0 bytes" not in pruned.stdout
