"""A hub on loopback with one repository, which can be told to misbehave."""

import contextlib
import hashlib
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qs, unquote, urlsplit

REPOSITORY = "maker/model"
PAGE = 4


def is_large(path):
    return path.endswith((".gguf", ".safetensors"))


def git_hash(data):
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


def checksum(path, data):
    return hashlib.sha256(data).hexdigest() if is_large(path) else git_hash(data)


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def send(self, code, body=b"", headers=None, length=None):
        self.send_response(code)
        for name, value in (headers or {}).items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(body) if length is None else length))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def send_unsized(self, body, headers=None):
        """With no Content-Length: the end of the connection ends the body."""
        self.send_response(200)
        for name, value in (headers or {}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        hub = self.server
        address = urlsplit(self.path)
        route = unquote(address.path)
        token = self.headers["Authorization"]
        first, last = (self.headers["Range"] or "bytes=0-")[6:].split("-")
        self.start, self.end = int(first), int(last) + 1 if last else None
        hub.requests.append(
            SimpleNamespace(
                method=self.command, route=route, token=token, start=self.start, end=self.end
            )
        )
        with contextlib.suppress(ConnectionError):
            if time.monotonic() < hub.down_until:
                self.close_connection = True
            elif hub.api_faults and route.startswith("/api/"):
                hub.api_faults.pop(0)(self)
            elif hub.token and token != f"Bearer {hub.token}":
                self.send(401, b"no")
            elif route.startswith(f"/api/models/{REPOSITORY}/tree/"):
                self.send_tree(int(parse_qs(address.query).get("cursor", [0])[0]))
            elif route.startswith(f"/api/models/{REPOSITORY}"):
                self.send(200, json.dumps({"id": REPOSITORY, "sha": hub.commit}).encode())
            elif route.startswith(f"/{REPOSITORY}/resolve/"):
                self.send_file(route.split("/", 5)[5])
            else:
                self.send(404, b"no")

    do_HEAD = do_GET

    def send_tree(self, cursor):
        hub = self.server
        entries = [{"type": "directory", "path": "folder", "oid": "0" * 40, "size": 0}]
        for path, data in hub.files.items():
            entry = {"type": "file", "path": path, "size": len(data), "oid": git_hash(data)}
            if is_large(path):
                entry["lfs"] = {"oid": checksum(path, data), "size": len(data), "pointerSize": 134}
            entries.append({**entry, **hub.listed.get(path, {})})
        following = f"{hub.url}{urlsplit(self.path).path}?cursor={cursor + PAGE}"
        link = {"Link": f'<{following}>; rel="next"'} if cursor + PAGE < len(entries) else {}
        self.send(200, json.dumps(entries[cursor : cursor + PAGE]).encode(), link)

    def send_file(self, path):
        hub = self.server
        self.data = hub.files[path]
        if hub.faults and is_large(path):
            hub.faults.pop(0)(self)
        else:
            tag = f'"{checksum(path, self.data)}"'
            self.send_range(headers={"ETag": tag, "X-Repo-Commit": hub.commit})

    def send_range(self, cut=None, headers=None):
        part = self.data[self.start : self.end]
        headers = dict(headers or {})
        if ranged := "Range" in self.headers:
            last = self.start + len(part) - 1
            headers["Content-Range"] = f"bytes {self.start}-{last}/{len(self.data)}"
        self.send(206 if ranged else 200, part[:cut], headers, len(part))


class Hub(ThreadingHTTPServer):
    """`faults` and `api_faults` each answer one request in the server's place; `listed` changes
    what the list of files says of a path. Until the clock reaches `down_until`, it hangs up."""

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.commit = "a" * 40
        self.token = None
        self.down_until = 0
        self.files, self.listed = {}, {}
        self.faults, self.api_faults, self.requests = [], [], []
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def downloads(self):
        return [
            item for item in self.requests if item.method == "GET" and "/resolve/" in item.route
        ]
