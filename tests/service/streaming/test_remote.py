"""Streaming from a server: the same stream, each byte fetched once, and no two versions joined."""

import threading

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import seqfeed
from seqfeed_service.files import read_ahead, remote
from seqfeed_service.files.listing import look_up
from support.jobs import reference, snapshots, write_job
from support.streaming import small_blocks, take, write_shards
from support.web import web_server


@pytest.fixture
def fetched(monkeypatch):
    """The start and size of each ranged request."""
    found, real = [], remote.read_range

    def read_range(url, start, size):
        found.append((start, size))
        return real(url, start, size)

    monkeypatch.setattr(remote, "read_range", read_range)
    monkeypatch.setattr(read_ahead, "REQUEST_BYTES", 8192)
    monkeypatch.setattr(read_ahead, "_SMALL_REQUEST_BYTES", 256)
    with small_blocks(4096):
        yield found


def job_of(folder, files):
    source = {"files": files, "streaming": True, "interleave": 3}
    return write_job(folder, sources={"a": source}, batch={"max_rows": 100, "window": 500})


def job_at(folder, server):
    return job_of(folder, [f"{server.url}/{name}" for name in server.files])


def write(folder, kind):
    if kind.startswith("jsonl"):
        write_shards(folder, "a", [1500] * 4, f".{kind}")
    for shard in range(4 * (not kind.startswith("jsonl"))):
        (folder / "a").mkdir(exist_ok=True)
        texts = [f"text {n * 7919 % 10007} of {shard}" * 3 for n in range(2000)]
        if kind == "parquet":
            table = pa.table({"x": texts, "y": texts})
            pq.write_table(table, folder / f"a/{shard}.parquet", 500, compression="none")
        else:
            (folder / f"a/{shard}.csv").write_text("x\n" + "\n".join(texts))
    return {f"a/{path.name}": path.read_bytes() for path in sorted(folder.glob("a/*"))}


@pytest.mark.long
@pytest.mark.parametrize(
    ("kind", "ratio_max"), [("jsonl.gz", 1), ("csv", 1), ("jsonl", 1.1), ("parquet", None)]
)
def test_a_pass_is_the_local_one_and_fetches_little_twice(tmp_path, fetched, kind, ratio_max):
    files = write(tmp_path, kind)
    with reference(job_of(tmp_path, "a/*")) as local:
        expected = snapshots(local)
    with web_server(files) as server:
        with reference(job_at(tmp_path, server)) as loader:
            assert snapshots(loader) == expected
        ratio = sum(size for _, size in fetched) / sum(map(len, files.values()))
    if ratio_max:  # Each section of Parquet reads the footer, which is most of so small a file.
        assert 1 <= ratio <= ratio_max


def test_the_next_request_is_under_way_while_the_last_is_parsed(fetched):
    asked = threading.Semaphore(0)
    with web_server({"a": bytes(50_000)}) as server:
        file = look_up(f"{server.url}/a")
        server.refuse = lambda _: asked.release()
        with read_ahead.open_listed(file, None) as opened:
            opened.read(1)
            for _ in range(4):  # Each of two requests is followed by a look at the file.
                assert asked.acquire(timeout=30)
    assert sorted(fetched) == [(0, 2048), (2048, 2048)]


def test_an_object_that_is_replaced_while_it_is_read_is_an_error(tmp_path, fetched):
    files = write(tmp_path, "csv")
    with web_server(files) as server, reference(job_at(tmp_path, server)) as loader:
        take(loader, 3)
        files |= {name: each.replace(b"text", b"TEXT") for name, each in files.items()}
        with pytest.raises(seqfeed.DataError, match="changed under the running job"):
            assert not any("TEXT" in text for batch in loader for text in batch["x"])
