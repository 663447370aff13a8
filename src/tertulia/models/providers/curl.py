"""One HTTP request over libcurl, in a sync chat or an async one. Connections are kept for the next request."""

import asyncio
import math
import os
import re
import sys
import time
from collections.abc import Callable
from typing import NamedTuple

import pycurl

from tertulia import _bridge
from tertulia._bridge.per_loop import PerLoop
from tertulia.models import deadline
from tertulia.models.failures import Unreachable, Untrusted
from tertulia.models.providers import SILENCE_SECONDS
from tertulia.models.providers.curl_multi import BlockingMulti, LoopMulti

OnData = Callable[[bytes], None]

_DROPPED = "The server closed the connection without an answer"
_LONGEST_LIMIT = 86_400  # seconds; libcurl's own numbers overflow


class Target(NamedTuple):
    """Where a request goes, and how long each step may take."""

    url: str
    headers: list[str]
    proxy: str | None
    connect_seconds: float
    silence_seconds: float


class Transfer:
    """A POST, or with no content a GET.

    Args:
        target: Where it goes.
        content: The request's body.
        on_data: Gets the body of a successful answer as it arrives, in place of `content`.
    """

    def __init__(self, target: Target, content: bytes | None, on_data: OnData | None) -> None:
        self._on_data = on_data
        self._header_lines: list[bytes] = []
        self._pieces: list[bytes] = []
        self._silence: _SilenceWatch | None = None
        self._curl = curl = _handle_for(target)
        curl.setopt(pycurl.HEADERFUNCTION, self._header_lines.append)
        curl.setopt(pycurl.WRITEFUNCTION, self._pieces.append)
        if target.silence_seconds < SILENCE_SECONDS:
            self._silence = _SilenceWatch(curl, target.silence_seconds)
        if content is not None:
            curl.setopt(pycurl.POSTFIELDS, content)

    @property
    def status(self) -> int:
        status: int = self._curl.getinfo(pycurl.RESPONSE_CODE)
        return status

    @property
    def headers(self) -> dict[str, str]:
        """By names in lower case."""
        fields = (line.decode("latin-1").partition(":") for line in self._header_lines)
        return {name.lower(): value.strip() for name, colon, value in fields if colon}

    @property
    def content(self) -> bytes:
        return b"".join(self._pieces)

    async def perform(self) -> None:
        """Send the request and read the whole answer. Leaving early drops the connection, which stops the server."""
        try:
            if not _bridge.is_async():
                self._on_this_thread()
            elif sys.platform == "win32":  # whose event loop cannot watch another library's sockets
                await _bridge.call(self._on_this_thread)
            else:
                await self._on_the_loop()
        except pycurl.error as error:
            raise self._failure(*error.args) from None
        if b"\r\n" not in self._header_lines and b"\n" not in self._header_lines:  # the line that ends the headers
            raise Unreachable(_DROPPED)

    def _on_this_thread(self) -> None:
        deadline.check()
        try:
            multi = _idle.pop()
        except IndexError:
            multi = BlockingMulti()
        multi.perform(self._curl, self._pass_on)
        _idle.append(multi)  # only after a success, since Ctrl-C can leave it in any state

    async def _on_the_loop(self) -> None:
        multi = await _per_loop.get()
        try:
            failure = await (self._streamed(multi) if self._on_data else multi.start(self._curl))
        except BaseException as error:
            if not isinstance(error, GeneratorExit):  # the garbage collector may have closed libcurl's handles first
                multi.stop(self._curl)
            raise
        if failure:
            raise failure

    async def _streamed(self, multi: LoopMulti) -> Exception | None:
        has_news, pieces = asyncio.Event(), self._pieces

        def arrived(piece: bytes) -> None:
            pieces.append(piece)
            has_news.set()

        self._curl.setopt(pycurl.WRITEFUNCTION, arrived)
        ended = multi.start(self._curl)
        ended.add_done_callback(lambda _: has_news.set())
        self._pass_on()
        while not ended.done():
            await has_news.wait()
            has_news.clear()
            self._pass_on()
        return ended.result()

    def _pass_on(self) -> None:
        """Not from libcurl's own callback, which would swallow a listener's exception."""
        if self._on_data and self._pieces and self.status < 300:
            arrived = self.content
            self._pieces.clear()
            self._on_data(arrived)

    def _failure(self, code: int, message: str) -> Exception:
        if code == pycurl.E_OPERATION_TIMEDOUT or (self._silence and self._silence.is_over):
            return TimeoutError()
        if code == pycurl.E_ABORTED_BY_CALLBACK:
            return Unreachable(_DROPPED)
        if code in (pycurl.E_PEER_FAILED_VERIFICATION, pycurl.E_SSL_CACERT_BADFILE):
            return Untrusted(message)
        if code == pycurl.E_COULDNT_CONNECT and (number := self._curl.getinfo(pycurl.OS_ERRNO)):
            message = f"{message} ({os.strerror(number)})"
        return Unreachable(re.sub(r"'\w+://.*", "the proxy's URL", message))  # which may hold a password


class _SilenceWatch:
    """Keeps a short limit on silence. libcurl's own goes by an average, which takes six seconds to fall."""

    def __init__(self, curl: pycurl.Curl, seconds: float) -> None:
        self.is_over = False
        self._seconds, self._bytes, self._heard_at = seconds, 0, time.monotonic()
        curl.setopt(pycurl.NOPROGRESS, False)
        curl.setopt(pycurl.XFERINFOFUNCTION, self._should_stop)

    def _should_stop(self, _to_get: int, got: int, _to_send: int, sent: int) -> bool:
        if got + sent != self._bytes:
            self._bytes, self._heard_at = got + sent, time.monotonic()
        self.is_over = time.monotonic() - self._heard_at > self._seconds
        return self.is_over


def _handle_for(target: Target) -> pycurl.Curl:
    curl = pycurl.Curl()
    curl.setopt(pycurl.URL, target.url)
    curl.setopt(pycurl.HTTPHEADER, target.headers)
    curl.setopt(pycurl.PROXY, target.proxy or "")
    curl.setopt(pycurl.PROTOCOLS, pycurl.PROTO_HTTP | pycurl.PROTO_HTTPS)  # a redirect may name any scheme
    curl.setopt(pycurl.HTTP_VERSION, pycurl.CURL_HTTP_VERSION_1_1)
    # On a kept connection that drops, libcurl would send the request again, unseen by `max_retries` and budgets.
    verdicts = iter([pycurl.PREREQFUNC_OK])
    curl.setopt(pycurl.PREREQFUNCTION, lambda *_: next(verdicts, pycurl.PREREQFUNC_ABORT))
    curl.setopt(pycurl.NOSIGNAL, True)
    curl.setopt(pycurl.CONNECTTIMEOUT_MS, math.ceil(min(target.connect_seconds, _LONGEST_LIMIT) * 1000))
    curl.setopt(pycurl.LOW_SPEED_LIMIT, 1)
    curl.setopt(pycurl.LOW_SPEED_TIME, math.ceil(min(target.silence_seconds, _LONGEST_LIMIT)))
    if target.url.startswith("https") or target.proxy:
        _set_certificate_authorities(curl)
    return curl


def _set_certificate_authorities(curl: pycurl.Curl) -> None:
    """As in the OpenAI SDK: those that the environment names, or else the system's."""
    file, folder = os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR")
    if not file and not folder:
        curl.setopt(pycurl.SSL_OPTIONS, pycurl.SSLOPT_NATIVE_CA)
        return
    for file_option, folder_option in ((pycurl.CAINFO, pycurl.CAPATH), (pycurl.PROXY_CAINFO, pycurl.PROXY_CAPATH)):
        curl.setopt(file_option, os.fsencode(file) if file else None)
        curl.setopt(folder_option, os.fsencode(folder) if folder and not file else None)


def _leave_to_the_parent() -> None:
    """Using or closing these connections in a forked child would spoil them for its parent."""
    _inherited.extend(_idle)
    _idle.clear()


_idle: list[BlockingMulti] = []  # each serves one thread at a time
_inherited: list[BlockingMulti] = []
_per_loop = PerLoop(LoopMulti, LoopMulti.close)
_bridge.after_fork(_leave_to_the_parent)
