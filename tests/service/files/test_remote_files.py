"""HTTP, S3 and the hub on mocks: a failed request is no absence, and an edit is always seen."""

import gzip
import os
import socket

import pytest

import seqfeed
from seqfeed_service.util import retries
from support.jobs import read_epoch, rows, write_job
from support.processes import run_seqfeed
from support.web import S3, Hub, s3_environment, web_server

SIGNATURE = "?X-Amz-Credential=a%2Fb&X-Amz-Signature=s3cr3t%2B%7E/x"


@pytest.fixture(autouse=True)
def _short_waits(monkeypatch):
    monkeypatch.setattr(retries, "RETRY_WAITS_S", (0, 0))


def job_for(folder, files, **keys):
    sources = {"s": {"files": files}}
    return write_job(folder, order="stored", sources=sources, batch={"max_rows": 9}, **keys)


def lines(folder, files):
    return rows(read_epoch(job_for(folder, files)), "text")


@pytest.mark.parametrize(
    ("status", "error", "message"),
    [
        (404, seqfeed.JobError, "there is no file"),
        (401, seqfeed.JobError, "401.*check the credentials"),
        (403, seqfeed.JobError, "403.*check the credentials"),
        (400, seqfeed.JobError, "400.*check the URL"),
        (429, seqfeed.Unavailable, "429"),
        (503, seqfeed.Unavailable, "503"),
    ],
)
def test_each_status_is_told_as_what_it_is_and_no_signature_is(
    tmp_path, caplog, status, error, message
):
    with web_server({"a.txt": b"one\n"}) as server:
        server.refuse = lambda _: status
        with pytest.raises(error, match=message) as raised:
            lines(tmp_path, f"{server.url}/a.txt{SIGNATURE}")
    assert "s3cr3t" not in str(raised.value) + caplog.text


def test_a_server_that_is_down_is_no_missing_file(tmp_path):
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        with pytest.raises(seqfeed.Unavailable):
            lines(tmp_path, f"http://127.0.0.1:{bound.getsockname()[1]}/a.txt")


def test_a_passing_fault_is_waited_out(tmp_path):
    with web_server({"a.txt": b"one\n"}) as server:
        server.refuse = lambda _: 503 if len(server.requests) <= 3 else None
        assert lines(tmp_path, f"{server.url}/a.txt") == ["one"]


@pytest.mark.long
def test_a_signed_url_is_sent_as_typed_and_never_shown(tmp_path):
    with web_server({"a.jsonl.gz": gzip.compress(b'{"text": "one"}\nbad\n')}) as server:
        server.refuse = lambda request: None if request.endswith(SIGNATURE) else 403
        job = job_for(tmp_path, f"{server.url}/a.jsonl.gz{SIGNATURE}", on_error="skip")
        results = [run_seqfeed(*each) for each in (["cat", job], ["inspect", job], ["cache"])]
    assert results[0].stdout == "one\n"
    assert all("a.jsonl.gz" in each.stdout + each.stderr for each in results)
    assert not any("s3cr3t" in each.stdout + each.stderr for each in results)


def test_a_url_may_hold_an_ipv6_address(tmp_path):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    with web_server({"a.txt": b"one\n"}, host="::1") as server:
        assert lines(tmp_path, f"{server.url}/a.txt") == ["one"]


def test_a_glob_over_http_is_refused_in_words(tmp_path):
    refusal = pytest.raises(seqfeed.JobError, match="HTTP lists no files")
    with web_server({"a.txt": b"one\n"}) as server, refusal:
        lines(tmp_path, f"{server.url}/*.txt")


@pytest.mark.parametrize("has_etags", [True, False])
def test_an_edit_of_the_same_size_in_the_same_second_is_seen(tmp_path, has_etags):
    with web_server({"a.txt": b"one\n"}, has_etags=has_etags) as server:
        assert lines(tmp_path, f"{server.url}/a.txt") == ["one"]
        server.files["a.txt"] = b"two\n"
        assert lines(tmp_path, f"{server.url}/a.txt") == ["two"]


@pytest.mark.long
def test_an_edit_on_the_hub_is_seen_and_an_unchanged_file_is_not_read_again(tmp_path):
    with web_server({"data/a.txt": b"one\n"}, Hub) as server:
        job = job_for(tmp_path, "hf://datasets/team/corpus/data/*.txt")
        env = os.environ | {"HF_ENDPOINT": server.url, "HF_HOME": str(tmp_path / "hub")}
        env.pop("HF_HUB_OFFLINE", None)
        assert run_seqfeed("cat", job, env=env).stdout == "one\n"
        server.files["data/a.txt"] = b"two\n"
        assert run_seqfeed("cat", job, env=env).stdout == "two\n"
        server.refuse = lambda request: 403 if "/resolve/" in request else None
        assert run_seqfeed("cat", job, env=env).stdout == "two\n"


@pytest.mark.slow
def test_s3_never_leaves_out_a_folder_and_reads_one_object_without_listing(tmp_path):
    with web_server({"d/a/x.txt": b"one\n", "d/b/x.txt": b"two\n", "d/b/": b""}, S3) as server:

        def cat(files):
            return run_seqfeed("cat", job_for(tmp_path, files), env=s3_environment(server.port))

        assert cat("s3://corpus/d/*/*.txt").stdout == cat("s3://corpus/d").stdout == "one\ntwo\n"
        server.refuse = lambda request: 403 if "prefix=d%2Fb" in request else None
        refused = cat("s3://corpus/d/*/*.txt")
        assert (refused.returncode, refused.stdout) == (1, "")
        assert "s3://corpus/d/b" in refused.stderr
        server.refuse = lambda request: 403 if "list-type" in request else None
        assert cat("s3://corpus/d/b/x.txt").stdout == "two\n"


def test_a_tokenizer_at_a_signed_url_is_known_by_its_name(tmp_path):
    (tmp_path / "a.txt").write_text("b a\n")
    with web_server({"vocab.json": b'{"</s>":0,"a":5,"b":7}'}) as server:
        fields = {"text": {"tokenizer": f"{server.url}/vocab.json{SIGNATURE}"}}
        assert rows(read_epoch(job_for(tmp_path, "a.txt", fields=fields)), "text") == [[7, 5, 0]]
