"""A hub on loopback, and other programs' stores, in a home of their own."""

import contextlib
import hashlib
import http.server
import json
import re
import threading
import urllib.parse

from huggingface_hub import constants

LAYER = "application/vnd.ollama.image."


def isolate(monkeypatch, home):
    """For this process and its children."""
    home.mkdir(exist_ok=True)
    for name in "LLAMA_CACHE", "XDG_CACHE_HOME":
        monkeypatch.delenv(name, raising=False)
    for name, value in {"HOME": home, "HF_HUB_CACHE": home / "hub", "OLLAMA_MODELS": home / "ollama"}.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(home / "hub"))
    return home


def add_to_ollama(home, name, weights, config=(), **layers):
    """`name` is HOST/NAMESPACE/MODEL/TAG, or the end of that."""

    def blob(kind, content):
        data = content if isinstance(content, bytes | str) else json.dumps(content)
        data = data.encode() if isinstance(data, str) else data
        digest = hashlib.sha256(data).hexdigest()
        (home / "ollama/blobs").mkdir(parents=True, exist_ok=True)
        (home / f"ollama/blobs/sha256-{digest}").write_bytes(data)
        return {"mediaType": kind, "digest": f"sha256:{digest}", "size": len(data)}

    parts = name.split("/")
    path = home.joinpath("ollama/manifests", *["registry.ollama.ai", "library"][: 4 - len(parts)], *parts)
    path.parent.mkdir(parents=True, exist_ok=True)
    listed = [
        blob(LAYER + kind, content) for kind, content in {"model": weights.read_bytes(), **layers}.items()
    ]
    described = blob(
        "application/vnd.docker.container.image.v1+json", {"model_format": "gguf", **dict(config)}
    )
    path.write_text(json.dumps({"schemaVersion": 2, "config": described, "layers": listed}))
    return path


class Hub(http.server.ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.commits, self.branches = {}, {}
        self.sent = {}  # bytes, by the file's name
        self.n_requests = 0
        self.is_down = self.ignores_ranges = False
        self.after_listing = lambda: None

    def publish(self, repo, files, branch="main"):
        """`files` is a folder, or the content or the path of each file by its name."""
        if not isinstance(files, dict):
            files = {each.relative_to(files).as_posix(): each for each in files.rglob("*") if each.is_file()}
        commit = hashlib.sha1(str(len(self.commits)).encode()).hexdigest()
        self.commits[commit] = {k: v if isinstance(v, bytes) else v.read_bytes() for k, v in files.items()}
        self.branches[repo, branch] = self.branches[repo, commit] = commit
        return commit

    def handle_error(self, *_):
        """A client may leave in the middle of a file."""


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, self.path.partition("?")[0]
        hub.n_requests += 1
        listing = re.fullmatch("/api/models/([^/]+/[^/]+)(?:/revision/(.+))?()", path)
        found = listing or re.fullmatch("/([^/]+/[^/]+)/resolve/([^/]+)/(.+)", path)
        if hub.is_down or not found:
            return self._send(418, b"")
        repo, revision, name = (urllib.parse.unquote(each or "") for each in found.groups())
        if not (commit := hub.branches.get((repo, revision or "main"))):
            cause = "RevisionNotFound" if (repo, "main") in hub.branches else "RepoNotFound"
            return self._send(404, b"", {"X-Error-Code": cause})
        if listing:
            files = [{"rfilename": each} for each in hub.commits[commit]]
            hub.after_listing()
            return self._send(200, json.dumps({"id": repo, "sha": commit, "siblings": files}).encode())
        body, status = hub.commits[commit][name], 200
        headers = {"X-Repo-Commit": commit, "ETag": hashlib.sha256(body).hexdigest()}
        if not hub.ignores_ranges and (
            asked := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"] or "")
        ):
            start, end = int(asked[1]), min(int(asked[2]) + 1, len(body))
            headers["Content-Range"] = f"bytes {start}-{end - 1}/{len(body)}"
            body, status = body[start:end], 206
        if self.command == "GET":
            hub.sent[name] = hub.sent.get(name, 0) + len(body)
        return self._send(status, body, headers)

    do_HEAD = do_GET

    def _send(self, status, body, headers=()):
        self.send_response(status)
        for header in {"Content-Length": len(body), **dict(headers)}.items():
            self.send_header(*header)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def local_hub(monkeypatch):
    with Hub() as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        monkeypatch.setattr(constants, "ENDPOINT", hub.url)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        template = hub.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield hub
        finally:
            hub.shutdown()
