"""`hf:NAME` against a mock of the hub: only the hub's word makes a file missing."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from tokenizers import Tokenizer, models

COMMIT = "1" * 40
CONFIG = "tokenizer_config.json"
FILES = {
    "tokenizer.json": Tokenizer(models.WordLevel({"?": 0, "<end>": 1, "a": 2}, "?")).to_str(),
    CONFIG: '{"eos_token": "<end>"}',
    "config.json": '{"eos_token_id": 2}',
}
# The library reads its environment on import, so each load has a process of its own.
LOAD = """
import sys, time, seqfeed
time.sleep = lambda seconds: None
from seqfeed_service.tokenizers import load_tokenizer
exec(sys.argv[1])
try:
    print(load_tokenizer("hf:some/model").specials)
except seqfeed.Error as fault:
    print(f"{type(fault).__name__}: {fault}")
"""
MEND_AT_OUR_FIRST_WAIT = """
import os, urllib.request
from seqfeed_service.util.retries import RETRY_WAITS_S
mend = os.environ["HF_ENDPOINT"] + "/api/mend"
time.sleep = lambda seconds: seconds == RETRY_WAITS_S[0] and urllib.request.urlopen(mend).close()
"""
RIGHT = "{'eos': 1}"


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        name, status, headers = self.path.partition("?")[0].rpartition("/")[2], 200, {}
        content = FILES.get(name, "").encode()
        if self.path == "/api/mend":
            self.server.failures.clear()
        elif "/tree/" in self.path:
            listed = [
                {"type": "file", "path": n, "size": len(t), "oid": n} for n, t in FILES.items()
            ]
            content = json.dumps(listed).encode()
        elif self.path.startswith("/api/"):
            siblings = [{"rfilename": each} for each in FILES]
            content = json.dumps({"id": "some/model", "sha": COMMIT, "siblings": siblings}).encode()
        elif failures := self.server.failures.get(name):
            status, content = failures.pop(), b""
        elif name not in FILES:
            status, headers = 404, self.server.missing
        headers = headers | {"Content-Length": len(content)}
        if status in (200, 404):
            headers |= {"X-Repo-Commit": COMMIT, "ETag": hashlib.sha1(content).hexdigest()}
        self.send_response(status)
        for key, value in headers.items():
            self.send_header(key, value)
        self.end_headers()
        self.wfile.write(content if self.command == "GET" else b"")

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path):
    def load(first="", **more):
        env = {k: v for k, v in os.environ.items() if not k.upper().startswith(("HF_", "HTTP"))}
        env |= {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path)}
        env |= {"HF_HUB_DISABLE_TELEMETRY": "1"} | more
        done = subprocess.run(
            [sys.executable, "-c", LOAD, first], env=env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.failures, server.missing, server.load = {}, {"X-Error-Code": "EntryNotFound"}, load
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_an_outage_that_outlasts_the_librarys_own_retries_changes_nothing(hub):
    hub.failures[CONFIG] = [503] * 1000
    assert hub.load(MEND_AT_OUR_FIRST_WAIT) == RIGHT


@pytest.mark.long
@pytest.mark.parametrize(
    ("file", "status", "error"),
    [
        (CONFIG, 503, "Unavailable"),
        ("added_tokens.json", 429, "Unavailable"),
        ("tokenizer.json", 503, "Unavailable"),
        (CONFIG, 403, "JobError"),
        ("tokenizer.json", 401, "JobError"),
        ("tokenizer.json", 404, "JobError"),
    ],
)
def test_a_failed_request_is_no_missing_file(hub, file, status, error):
    hub.failures[file] = [status] * 1000
    told = hub.load()
    assert told.startswith(error)
    assert f"cannot get {file} for hf:some/model" in told


def test_what_is_known_to_be_missing_stays_so_offline_and_in_an_outage(hub):
    assert hub.load() == RIGHT
    assert hub.load(HF_HUB_OFFLINE="1") == RIGHT
    hub.failures |= {name: [503] * 1000 for name in [*FILES, "added_tokens.json"]}
    assert hub.load() == RIGHT


def test_offline_a_file_that_was_never_asked_for_is_not_missing(hub):
    hub.failures[CONFIG] = [403]
    assert hub.load().startswith("JobError")
    assert hub.load(HF_HUB_OFFLINE="1").startswith("Unavailable: HF_HUB_OFFLINE is set")


def test_a_repository_that_was_downloaded_whole_works_offline(hub):
    if not hasattr(pytest.importorskip("huggingface_hub"), "get_cached_repo_tree"):
        pytest.skip("this release of the library keeps no list of a repository's files")
    hub.load("import huggingface_hub as h; h.snapshot_download('some/model'); sys.exit()")
    assert hub.load(HF_HUB_OFFLINE="1") == RIGHT


def test_a_mirror_may_answer_with_a_bare_404(hub):
    hub.missing = {}
    assert hub.load() == RIGHT
