import os
import socket

import pytest
from providers.wires import WIRES, WireServer


@pytest.fixture(autouse=True)
def _loopback_only(monkeypatch, tmp_path):
    """No SDK may look up a real service, or find the developer's cloud credentials."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "GOOGLE_", "ANTHROPIC_", "OLLAMA_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
        monkeypatch.setenv(name, str(tmp_path / name))
    resolve = socket.getaddrinfo

    def only_loopback(host, *args, **kwargs):
        assert host in ("127.0.0.1", b"127.0.0.1", "localhost"), f"A test tried to reach {host}"
        return resolve(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)


@pytest.fixture
def serve():
    """`serve("anthropic")` starts a server that speaks that API."""
    servers = []

    def start(api_type):
        servers.append(WireServer(api_type))
        return servers[-1]

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture(params=WIRES)
def api(request, serve):
    return serve(request.param)
