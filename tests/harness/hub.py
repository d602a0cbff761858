"""A model hub on loopback, whose models change and whose service fails on demand."""

import hashlib
import json
import re
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from huggingface_hub import constants

_ROUTES = {
    "info": r"/api/models/(?P<name>[^/]+/[^/]+)(/revision/(?P<revision>[^/]+))?",
    "tree": r"/api/models/(?P<name>[^/]+/[^/]+)/tree/(?P<revision>[^/]+)",
    "file": r"/(?P<name>[^/]+/[^/]+)/resolve/(?P<revision>[^/]+)/(?P<file>.+)",
}


class MockHub:
    """Set `fault` to one of these, or back to None.

    - "silent": it accepts every connection and never answers.
    - "failing": it lists files and serves the small ones, and refuses the weights.
    - "stalling": it sends half of the weights, and then nothing.
    - "slow": it sends the weights in ten pieces, each after `pause` seconds.
    """

    def __init__(self):
        self.fault, self.pause = None, 0.0
        self.gated = set()
        self.requests = []
        self.commits = {}
        self.closed = False
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.hub = self
        self.endpoint = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closed = True
        self._server.shutdown()
        self._server.server_close()

    def publish(self, name, folder):
        """Make the folder's files the model's `main`, and return the commit."""
        history = self.commits.setdefault(name, {})
        files = {path.name: path.read_bytes() for path in folder.iterdir()}
        commit = hashlib.sha1(repr([name, list(history), files]).encode()).hexdigest()
        history[commit] = files
        return commit

    def variables(self, home):
        """For a process that is to use this hub, with its cache below `home`."""
        return {
            "HF_ENDPOINT": self.endpoint,
            "HF_HOME": home,
            "HF_HUB_CACHE": home / "hub",
            "HF_HUB_OFFLINE": 0,
            "HF_HUB_DOWNLOAD_TIMEOUT": 10,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": 1,
            "NO_PROXY": "127.0.0.1",
        }

    def use(self, monkeypatch, home):
        """The same for this process."""
        template = f"{self.endpoint}/{{repo_id}}/resolve/{{revision}}/{{filename}}"
        monkeypatch.setattr(constants, "ENDPOINT", self.endpoint)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(home / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server.hub, unquote(urlsplit(self.path).path)
        hub.requests.append(path)
        if hub.fault == "silent":
            return self._hang()
        for route, pattern in _ROUTES.items():
            if match := re.fullmatch(pattern, path):
                with suppress(ConnectionError):
                    return self._answer(hub, route, **match.groupdict())
        return self._refuse(404, "")

    do_HEAD = do_GET  # noqa: N815

    def log_message(self, *_):
        pass

    def _answer(self, hub, route, name, revision, file=None):
        if name not in hub.commits:
            return self._refuse(401, "RepoNotFound")
        commit = list(hub.commits[name])[-1] if revision in (None, "main") else revision
        if (files := hub.commits[name].get(commit)) is None:
            return self._refuse(404, "RevisionNotFound")
        if route == "info":
            return self._send(json.dumps({"id": name, "sha": commit, "siblings": [{"rfilename": f} for f in files]}))
        if route == "tree":
            entries = [{"type": "file", "path": f, "size": len(data), "oid": _etag(data)} for f, data in files.items()]
            return self._send(json.dumps(entries))
        if name in hub.gated:
            return self._refuse(401, "GatedRepo")
        if file not in files:
            return self._refuse(404, "EntryNotFound")
        fault = hub.fault if file.endswith(".safetensors") and self.command == "GET" else None
        if fault == "failing":
            return self._refuse(500, "")
        return self._send(files[file], {"X-Repo-Commit": commit, "ETag": f'"{_etag(files[file])}"'}, fault=fault)

    def _refuse(self, status, code):
        self._send("", {"X-Error-Code": code}, status)

    def _send(self, content, headers=None, status=200, fault=None):
        content = content.encode() if isinstance(content, str) else content
        self.send_response(status)
        for key, value in {"Content-Length": len(content), **(headers or {})}.items():
            self.send_header(key, str(value))
        self.end_headers()
        for tenth in range(10 if self.command == "GET" else 0):
            if fault == "stalling" and tenth == 5:
                self._hang()
                break
            time.sleep(self.server.hub.pause if fault == "slow" else 0)
            self.wfile.write(content[len(content) * tenth // 10 : len(content) * (tenth + 1) // 10])

    def _hang(self):
        hub, fault = self.server.hub, self.server.hub.fault
        while hub.fault == fault and not hub.closed:
            time.sleep(0.02)


def _etag(content):
    return hashlib.sha1(content).hexdigest()
