"""One pattern names the same files on a disk and remotely, and a failed listing is an error."""

import os

import fsspec
import pytest
from fsspec.implementations.local import LocalFileSystem

import seqfeed
from seqfeed_service.util import retries
from support.jobs import read_epoch, rows, write_job
from support.web import web_server

TREE = [
    "a.txt",
    ".hidden.txt",
    "_first.txt",
    "sub/b2.txt",
    "sub/b10.txt",
    "sub/deep/c.txt",
    "sub/_SUCCESS",
    "sub/.b2.txt.crc",
    "_temporary/0/d.txt",
    ".cache/e.txt",
    "_year=2026/f.txt",
    "set[1]/g.txt",
]
SUB = ["sub/b2.txt", "sub/b10.txt", "sub/deep/c.txt"]


class Cluster(LocalFileSystem):
    """Like HDFS, it has a host in its URLs, and leaves it out of the names that it lists."""

    protocol = "cluster"
    cachable = False
    fault = None

    def __init__(self, host=None):
        assert host == "node", "the URL has lost its host"
        super().__init__()

    @staticmethod
    def _get_kwargs_from_urls(url):
        return {"host": url.split("/")[2]}

    @classmethod
    def _strip_protocol(cls, path):
        return path.removeprefix("cluster://node").rstrip("/")

    def ls(self, path, **options):
        if self.fault and path.endswith("deep"):
            raise self.fault
        return super().ls(path, **options)


fsspec.register_implementation("cluster", Cluster, clobber=True)


@pytest.fixture
def data(tmp_path):
    for name in TREE:
        (path := tmp_path / "data" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{name}\n")
    return tmp_path / "data"


def lines(folder, files, **keys):
    job = write_job(folder, sources={"s": {"files": files, **keys}}, batch={"max_rows": 50})
    return rows(read_epoch(job), "text")


@pytest.mark.parametrize("store", ["", "cluster://node"])
@pytest.mark.parametrize(
    ("pattern", "wanted"),
    [
        ("", ["_year=2026/f.txt", "a.txt", "set[1]/g.txt", *SUB]),
        ("*.txt", ["_first.txt", "a.txt"]),
        ("**/*.txt", ["_first.txt", "_year=2026/f.txt", "a.txt", "set[1]/g.txt", *SUB]),
        ("su*", SUB),
        ("sub/*", SUB),
        ("sub/**", SUB),
        ("*/deep/c.txt", ["sub/deep/c.txt"]),
        ("**/deep", ["sub/deep/c.txt"]),
        ("sub/b?.txt", ["sub/b2.txt"]),
        ("sub/b[0-1]*", ["sub/b10.txt"]),
        ("set[1]/*.txt", ["set[1]/g.txt"]),
        (".*", [".cache/e.txt", ".hidden.txt"]),
        ("_t*/*/d.txt", ["_temporary/0/d.txt"]),
        ("_temporary", ["_temporary/0/d.txt"]),
    ],
)
def test_a_pattern_names_the_same_files_everywhere(data, store, pattern, wanted):
    assert lines(data.parent, f"{store}{data}/{pattern}") == wanted


@pytest.mark.parametrize("store", ["", "cluster://node"])
@pytest.mark.parametrize("pattern", ["set{0..1}/a{0..1}.txt", "set{0..1}/*", "*/*{0..1}.txt"])
def test_a_name_that_looks_like_a_range_is_taken_as_it_is(tmp_path, store, pattern):
    (tmp_path / "set{0..1}").mkdir()
    (tmp_path / "set{0..1}/a{0..1}.txt").write_text("literal\n")
    assert lines(tmp_path, f"{store}{tmp_path}/{pattern}") == ["literal"]


@pytest.mark.parametrize("status", [400, 403, 404])
def test_a_url_has_a_range_only_if_it_names_no_file_as_it_is(tmp_path, status):
    files = {"a{0..1}.txt": b"literal\n", "a0.txt": b"0\n", "a1.txt": b"1\n"}
    with web_server(files) as server:
        assert lines(tmp_path, f"{server.url}/a{{0..1}}.txt") == ["literal"]
        server.refuse = lambda path: status if ".." in path else None
        assert lines(tmp_path, f"{server.url}/a{{0..1}}.txt") == ["0", "1"]


@pytest.mark.parametrize("marker", ["", "a summary\n"])
@pytest.mark.parametrize("keys", [{}, {"format": "text"}])
def test_a_marker_of_spark_is_no_data(data, marker, keys):
    (data / "sub/_SUCCESS").write_text(marker)
    assert lines(data.parent, "data/sub/*", **keys) == SUB


@pytest.mark.parametrize("pattern", ["", "**/*.txt", "*/*/*.txt"])
@pytest.mark.parametrize(
    ("fault", "error"),
    [(OSError("Slow Down"), seqfeed.Unavailable), (PermissionError("Denied"), seqfeed.JobError)],
)
def test_a_folder_that_cannot_be_listed_is_not_left_out(data, monkeypatch, pattern, fault, error):
    monkeypatch.setattr(retries, "RETRY_WAITS_S", (0,))
    monkeypatch.setattr(Cluster, "fault", fault)
    with pytest.raises(error, match="sub/deep"):
        lines(data.parent, f"cluster://node{data}/{pattern}")


def test_nor_is_a_local_one(data, monkeypatch):
    scandir = os.scandir

    def refusing(path):  # The tests may run as root, whom no mode keeps out.
        if "deep" in str(path):
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refusing)
    with pytest.raises(seqfeed.JobError, match=r"cannot list .*sub/deep: Permission denied"):
        lines(data.parent, "data/**/*.txt")


def test_a_link_that_loops_does_not_repeat_the_files(data):
    (data / "sub/again").symlink_to(data)
    with pytest.raises(seqfeed.JobError, match="links to a folder that holds it"):
        lines(data.parent, "data/**/*.txt")
