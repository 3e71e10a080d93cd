"""Small servers on loopback: plain HTTP, and as much of S3 and of the hub as reading takes."""

import hashlib
import json
import os
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socket import AF_INET, AF_INET6
from urllib.parse import parse_qs, unquote, urlsplit


class Web(BaseHTTPRequestHandler):
    """Serves `server.files`. `server.refuse(request line)` may give a status to answer with."""

    def do_GET(self):
        self.server.requests.append(self.path)
        if status := self.server.refuse(self.path):
            self.send(status, b"")
        else:
            url = urlsplit(self.path)
            self.answer(unquote(url.path)[1:], {k: v[0] for k, v in parse_qs(url.query).items()})

    do_HEAD = do_GET

    def answer(self, name, _query):
        self.send_file(name)

    def send_file(self, name):
        if (content := self.server.files.get(name)) is None:
            return self.send(404, b"")
        headers = {"Last-Modified": "Thu, 01 Jan 2026 00:00:00 GMT"}
        headers |= {"ETag": etag(content)} if self.server.has_etags else {}
        if span := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
            return self.send(206, content[int(span[1]) : int(span[2]) + 1], headers)
        return self.send(200, content, headers)

    def send(self, status, content, headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else content)

    def children(self, prefix):
        """The folders, and the files with their content."""
        inside = {n[len(prefix) :]: c for n, c in self.server.files.items() if n.startswith(prefix)}
        folders = sorted({prefix + name.split("/")[0] for name in inside if "/" in name})
        return folders, {prefix + name: each for name, each in inside.items() if "/" not in name}

    def log_message(self, *_):
        pass


class S3(Web):
    def answer(self, name, query):
        if "list-type" not in query:
            return self.send_file(name.partition("/")[2])
        folders, files = self.children(query.get("prefix", ""))
        found = [f"<CommonPrefixes><Prefix>{each}/</Prefix></CommonPrefixes>" for each in folders]
        found += [
            f"<Contents><Key>{key}</Key><Size>{len(own)}</Size><ETag>{etag(own)}</ETag></Contents>"
            for key, own in files.items()
        ]
        return self.send(200, f"<ListBucketResult>{''.join(found)}</ListBucketResult>".encode())


class Hub(Web):
    """One dataset."""

    def do_POST(self):
        """Older clients ask for a file's size and version this way."""
        asked = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())["paths"]
        files = {path: own for path, own in self.server.files.items() if path in asked}
        folders = [each for each in asked if any(self.children(f"{each}/"))]
        self.send(200, json.dumps(self.described(folders, files)).encode())

    def described(self, folders, files):
        return [{"type": "directory", "path": each, "oid": "0"} for each in folders] + [
            {"type": "file", "path": path, "size": len(own), "oid": etag(own).strip('"')}
            for path, own in files.items()
        ]

    def answer(self, name, _query):
        if "/resolve/main/" in name:
            return self.send_file(name.partition("/resolve/main/")[2])
        if "/commits/main" in name:
            commit = {"id": "0", "authors": [], "date": "2026-01-01T00:00:00.000Z", "title": ""}
            return self.send(200, json.dumps([commit | {"message": ""}]).encode())
        if "/tree/main" not in name:
            return self.send(200, json.dumps({"id": "team/corpus"}).encode())
        folder = name.partition("/tree/main")[2].strip("/")
        folders, files = self.children(f"{folder}/" if folder else "")
        return self.send(200, json.dumps(self.described(folders, files)).encode())


def etag(content):
    return f'"{hashlib.sha1(content).hexdigest()}"'


@contextmanager
def web_server(files, kind=Web, host="127.0.0.1", has_etags=True):
    class Server(ThreadingHTTPServer):
        address_family = AF_INET6 if ":" in host else AF_INET

    with Server((host, 0), kind) as server:
        server.files, server.has_etags, server.requests = files, has_etags, []
        server.refuse = lambda _: None
        server.port = server.server_address[1]
        server.url = f"http://{f'[{host}]' if ':' in host else host}:{server.port}"
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()


def s3_environment(port, secret="dummy-secret"):
    """No credentials but these, and no look-up of any."""
    return {key: value for key, value in os.environ.items() if not key.startswith("AWS_")} | {
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": secret,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_MAX_ATTEMPTS": "1",
        "NO_PROXY": "127.0.0.1",
    }
