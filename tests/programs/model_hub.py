"""A mock of the model hub: it serves folders, and sends weights on to a second server."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import unquote

TOKEN = "hf_test"


class Server(ThreadingHTTPServer):
    """`root/owner/model` is a repository, and `root/owner/model@name` another revision of it."""

    def __init__(self, root, storage=None):
        super().__init__(("127.0.0.1", 0), Handler)
        self.root, self.storage, self.requests = root, storage, []
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.ignores_ranges = self.loops = False
        # A status for every request, or a status and headers for each of the next few.
        self.failure_status, self.next_failures = None, []
        # The connection breaks on reaching this byte of a file.
        self.cut_at_byte, self.states_length = None, True
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def handle_error(self, request, client_address):
        """A client hangs up on a file once it has the header."""

    def stop(self):
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def answer(self, status, body=b"", sent_bytes=None, **headers):
        token = self.headers.get("Authorization")
        self.server.requests.append(SimpleNamespace(path=self.path, token=token, sent=len(body)))
        self.send_response(status)
        if self.server.states_length:
            headers["Content_Length"] = len(body)
        if sent_bytes is not None or not self.server.states_length:
            headers["Connection"] = "close"
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body[:sent_bytes])

    def do_GET(self):
        server = self.server
        if server.failure_status:
            return self.answer(server.failure_status, Retry_After=0)
        if server.next_failures:
            status, headers = server.next_failures.pop(0)
            return self.answer(status, **headers)
        if server.loops:
            return self.answer(302, Location=self.path)
        if self.path.startswith("/moved/"):
            return self.answer(307, Location=self.path.replace("/moved/", "/acme/"))
        listing = re.fullmatch(r"/api/models/([^/]+/[^/]+)", self.path)
        file = re.fullmatch(r"/([^/]+/[^/]+)/resolve/([^/]+)/(.+)", self.path)
        folder = server.root / (listing or file)[1]
        if not folder.is_dir():
            return self.answer(401, X_Error_Code="RepoNotFound")
        if listing:
            names = [str(path.relative_to(folder)) for path in folder.rglob("*.*")]
            about = {"siblings": [{"rfilename": name} for name in names]}
            return self.answer(200, json.dumps(about).encode())
        is_admitted = self.headers.get("Authorization") == f"Bearer {TOKEN}"
        if "gated" in folder.name and server.storage and not is_admitted:
            return self.answer(401, X_Error_Code="GatedRepo")
        if file[2] != "main":
            folder = folder.with_name(f"{folder.name}@{file[2]}")
        path = folder / unquote(file[3])
        if not path.exists():
            code = "EntryNotFound" if folder.exists() else "RevisionNotFound"
            return self.answer(404, X_Error_Code=code)
        if server.storage and path.suffix != ".json":
            return self.answer(302, Location=server.storage.url + self.path)
        return self.send_file(path.read_bytes())

    def send_file(self, data):
        wanted = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        cut_at_byte = self.server.cut_at_byte
        if not wanted or self.server.ignores_ranges:
            return self.answer(200, data, cut_at_byte)
        first, last = int(wanted[1]), min(int(wanted[2]), len(data) - 1)
        if first > last:
            return self.answer(416)
        extent = f"bytes {first}-{last}/{len(data)}"
        sent_bytes = None if cut_at_byte is None else max(0, cut_at_byte - first)
        return self.answer(206, data[first : last + 1], sent_bytes, Content_Range=extent)
