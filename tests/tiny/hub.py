"""A mock of the Hugging Face hub on loopback, with one repository."""

import hashlib
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from huggingface_hub import constants, hf_api

NAME, COMMIT = "example/model", "c" * 40


class Hub(ThreadingHTTPServer):
    def __init__(self, files):
        super().__init__(("127.0.0.1", 0), Answer)
        self.url, self.files = f"http://127.0.0.1:{self.server_port}", files
        self.asked, self.refusal, self.stalls_on = [], None, None
        self.stalled, self.ended = threading.Event(), threading.Event()


class Answer(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, urlsplit(self.path).path
        hub.asked.append(path)
        if path.startswith(f"/api/models/{NAME}/tree/"):
            rows = [{"type": "file", "path": n, "size": len(b), "oid": oid(b)} for n, b in hub.files.items()]
            return self.send(200, json.dumps(rows).encode())
        if path.startswith(f"/api/models/{NAME}/revision/"):
            return self.send(200, json.dumps({"id": NAME, "sha": COMMIT}).encode())
        if hub.refusal or not path.startswith(f"/{NAME}/resolve/"):
            status, code = hub.refusal or (404, "RepoNotFound")
            return self.send(status, b"{}", {"X-Error-Code": code})
        name = path.split("/", 5)[5]
        if name not in hub.files:
            return self.send(404, b"{}", {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": COMMIT})
        headers = {"ETag": f'"{oid(hub.files[name])}"', "X-Repo-Commit": COMMIT}
        self.send(200, hub.files[name], headers, stalls=name == hub.stalls_on)

    do_HEAD = do_GET

    def send(self, status, body, headers=None, stalls=False):
        self.send_response(status)
        for key, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(key, value)
        self.end_headers()
        if self.command == "GET" and stalls:
            self.server.stalled.set()
            self.server.ended.wait()
        elif self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


def oid(content):
    return hashlib.sha1(content).hexdigest()


@contextmanager
def mock_hub(files, cache, monkeypatch):
    with Hub(files) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        settings = {
            "HF_HUB_CACHE": str(cache),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_TELEMETRY": True,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        }
        for name, value in settings.items():
            monkeypatch.setenv(name, str(value))
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, server.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(hf_api.api, "endpoint", server.url)  # which was read at import
        # Transformers keeps the first client that it makes, with that moment's address.
        monkeypatch.setattr("transformers.utils.hub._hf_api", None)
        yield server
        server.ended.set()
        server.shutdown()
