import os
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest
from support import missing

from tertulia.sandbox import describe


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """A program's folder to run in, cut off from this machine's pip settings, proxy and Docker daemon."""
    for name in list(os.environ):
        if name.startswith("PIP_") or name.lower().endswith("_proxy") or name == "AUTOGEN_USE_DOCKER":
            monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/no-daemon")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    return Path.cwd()


@pytest.fixture(params=["bubblewrap", "landlock"])
def backend(request, monkeypatch, project):
    monkeypatch.setenv("TERTULIA_SANDBOX", request.param)
    if not describe().startswith(request.param):
        missing(describe())
    return request.param


@pytest.fixture
def began(project, monkeypatch):
    """A file for the code to make. Time limits count only while it exists, so a slow start does not use them up."""
    file, counted, last_look = project / "coding/began", 0, time.monotonic()

    def monotonic():
        nonlocal counted, last_look
        now = time.monotonic()
        counted += (now - last_look) * file.exists()
        last_look = now
        return counted

    monkeypatch.setattr("tertulia.sandbox.watcher.time", SimpleNamespace(monotonic=monotonic))
    return file


@pytest.fixture
def serve():
    """Start a loopback web server for {path: bytes}. It records each request's line and headers in `seen`."""
    servers = []

    def start(pages, host="127.0.0.1"):
        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                server.seen.append(f"{self.requestline}\n{self.headers}")
                body = self.rfile.read(int(self.headers["content-length"] or 0)) or pages.get(self.path)
                self.send_response(404 if body is None else 200)
                self.send_header("content-type", "text/html")
                self.end_headers()
                self.wfile.write(body or b"")

            do_POST = do_GET

            def log_message(self, *_):
                pass

        server = ThreadingHTTPServer((host, 0), Handler)
        server.seen, server.address = [], f"{host}:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        servers.append(server)
        return server

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()
