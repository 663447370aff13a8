import _socket
import os
from urllib.parse import urlsplit

import pytest
from providers.wires import WIRES, WireServer

from tertulia.models.providers import curl


@pytest.fixture(autouse=True)
def _loopback_only(monkeypatch, tmp_path):
    """No SDK may look up a real service, or find the developer's cloud credentials."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "GOOGLE_", "ANTHROPIC_", "OLLAMA_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
        monkeypatch.setenv(name, str(tmp_path / name))
    resolve, handle_for = _socket.getaddrinfo, curl._handle_for

    def checked(host):
        assert host in ("127.0.0.1", b"127.0.0.1", "localhost"), f"A test tried to reach {host}"
        return host

    # Beneath `socket.getaddrinfo`, since a patch of that would send every call through the OpenAI SDK.
    monkeypatch.setattr(_socket, "getaddrinfo", lambda host, *rest: resolve(checked(host), *rest))
    monkeypatch.setattr(curl, "_handle_for", lambda to: checked(urlsplit(to.url).hostname) and handle_for(to))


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
