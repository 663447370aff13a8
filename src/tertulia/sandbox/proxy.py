"""The only way out: an HTTP proxy that connects to public addresses and to nothing else unless told."""

import base64
import re
import socket
import threading
from contextlib import suppress
from urllib.parse import unquote, urlsplit

from tertulia.addresses import are_public, connect, resolve
from tertulia.sandbox import index
from tertulia.sandbox.settings import endpoint

MAX_CONNECTIONS = 64


class Proxy:
    """Serves one script or kernel.

    Args:
        allowed: Endpoints that are reached whatever their address.
        default_index: Whether pip's default index is one of them.
        private_file: A file of the user's that code can read. With one, nothing else is reached.
    """

    def __init__(self, allowed: set[tuple[str, int]], default_index: bool, private_file: str | None) -> None:
        self.allowed, self.private_file = allowed, private_file
        self._default_index = default_index
        self._refused: list[str] = []
        self._open: set[socket.socket] = set()
        self._clients: set[socket.socket] = set()
        self._closed = False

    @property
    def busy(self) -> bool:
        return len(self._clients) >= MAX_CONNECTIONS

    def accept(self, listener: socket.socket) -> None:
        with suppress(OSError):
            client = listener.accept()[0]
            client.setblocking(True)
            self._clients.add(client)
            threading.Thread(target=self._serve, args=(client,), name="tertulia-proxy", daemon=True).start()

    def close(self) -> None:
        self._closed = True
        self._hang_up()

    def restrict(self, private_file: str) -> None:
        """Close the open network from now on, and the connections made so far."""
        if not self.private_file:
            self.private_file = private_file
            self._hang_up()

    def take_refused(self) -> list[str]:
        """The first few endpoints that were refused since the last call."""
        refused, self._refused = self._refused, []
        return list(dict.fromkeys(refused))

    def _hang_up(self) -> None:
        for connection in self._clients.copy() | self._open.copy():
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def _serve(self, client: socket.socket) -> None:
        with client, suppress(OSError):
            try:
                remote = self._open_for(client)
            except (OSError, ValueError) as error:
                status = "403 Refused by the sandbox" if isinstance(error, PermissionError) else "502 Bad Gateway"
                client.sendall(f"HTTP/1.1 {status}\r\nConnection: close\r\n\r\n{error}\n".encode())
            else:
                self._relay(client, remote)
        self._clients.discard(client)

    def _relay(self, client: socket.socket, remote: socket.socket) -> None:
        self._open.add(remote)
        with remote:
            if not self._closed:
                upload = threading.Thread(target=_copy, args=(client, remote), name="tertulia-proxy", daemon=True)
                upload.start()
                _copy(remote, client)
                upload.join()
        self._open.discard(remote)

    def _open_for(self, client: socket.socket) -> socket.socket:
        """Read one request's head, connect to its host and pass the head on."""
        request, *headers = _read_head(client)
        method, target, version = request.split(" ")
        tunnel = method == "CONNECT"
        if not tunnel and (not target.startswith("http://") or method.upper() == "TRACE"):
            raise ValueError("The proxy takes CONNECT, and http:// requests other than TRACE.")
        host, port = endpoint(target)
        addresses = self._resolve(host, port)
        url = urlsplit(target)
        authority = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        path = target.removeprefix(f"http://{url.netloc}") or "/"
        if tunnel:
            headers, path = [f"Host: {authority}"], authority
        else:
            headers = [line for line in headers if not re.match(r"(?i)(proxy-[\w-]+|connection|keep-alive):", line)]
            headers.append("Connection: close")
        if outer := _outer_proxy("https" if tunnel else "http", host):
            remote = socket.create_connection(endpoint(outer), 30)
            path = path if tunnel else f"http://{authority}{path}"
            if (login := urlsplit(outer)).username:
                pair = unquote(f"{login.username}:{login.password or ''}")
                headers.append(f"Proxy-Authorization: Basic {base64.b64encode(pair.encode()).decode()}")
        else:
            remote = connect(addresses, port)
        try:
            if outer or not tunnel:
                remote.sendall("\r\n".join([f"{method} {path} {version}", *headers, "", ""]).encode("latin-1"))
            if tunnel:
                # After a refusal the connection would still lead to the outer proxy, past our filter.
                if outer and not re.match(r"\S+ 200", answer := "".join(_read_head(remote)[:1])):
                    raise OSError(f"The outer proxy answered: {answer}")
                client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        except (OSError, ValueError):
            remote.close()
            raise
        remote.settimeout(None)
        return remote

    def _resolve(self, host: str, port: int) -> list[str]:
        """The addresses to use, if the run may."""
        if (host, port) in self.allowed:
            return [host]
        if self.private_file:  # Not even looked up: the name itself can carry data out.
            if self._default_index and (host, port) in index.default_endpoints():
                return [host]
            raise self._refusal(host, port, "is not the package index")
        try:
            addresses = resolve(host, port)
        except socket.gaierror:
            if (host, port) in index.default_endpoints():  # An outer proxy may know the name.
                return [host]
            raise OSError(f"No host is named {host}.") from None
        if are_public(addresses) or (host, port) in index.default_endpoints():
            return addresses
        raise self._refusal(host, port, "is not a public address")

    def _refusal(self, host: str, port: int, reason: str) -> PermissionError:
        if len(self._refused) < 5:
            self._refused.append(f"{host[:255]}:{port}")
        return PermissionError(f"{host} {reason}.")


def _outer_proxy(scheme: str, host: str) -> str | None:
    """The proxy that this program itself is told to use."""
    from urllib.request import getproxies, proxy_bypass

    address = getproxies().get(scheme)
    if not address or proxy_bypass(host):
        return None
    return address if "://" in address else f"http://{address}"


def _read_head(client: socket.socket) -> list[str]:
    lines: list[str] = []
    with client.makefile("rb", buffering=0) as stream:  # Unbuffered, so that the body stays in the socket.
        while line := stream.readline(16_384).rstrip(b"\r\n"):
            lines.append(line.decode("latin-1"))
            if len(lines) > 100 or len(line) > 16_000 or b"\r" in line:
                raise ValueError("The request's head is malformed or too large.")
    return lines


def _copy(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
