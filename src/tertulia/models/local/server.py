"""One llama.cpp server in a child process, and requests to it."""

import json
import math
import os
import re
import secrets
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Generator
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection, HTTPException, HTTPResponse
from pathlib import Path
from typing import IO

import psutil

from tertulia.errors import ModelError
from tertulia.messages import Json
from tertulia.models.failures import ProviderError

SLOTS = 4
"""How many replies are written at once, in one batch."""

_SETTINGS = {
    "hostnames": ["127.0.0.1"],
    "port": 0,
    "n_parallel": SLOTS,
    "kv_unified": True,  # The slots share one window, so a lone request may have all of it.
    "n_batch": 256,  # An abandoned request stops between batches.
    "sse_ping_interval": 1,  # wakes the reader, which may have been cancelled
    "prefill_assistant": False,
    "ui": False,
    "endpoint_slots": False,
    "warmup": False,
    "verbosity": 1,  # errors alone
}
# Threads that spin for long as they wait are many times slower beside a busy process.
_ENVIRONMENT = {"GOMP_SPINCOUNT": "10000"}
_MOST_CACHED = 2**31  # bytes, for the prompts of chats that are between turns


class LlamaServer:
    """Listens on loopback, and answers only to a key that nobody else has."""

    def __init__(self, path: Path, window: int) -> None:
        """Start the server and wait for it to load the GGUF file at `path`, with room for `window` tokens."""
        self.window = window
        self._key = secrets.token_urlsafe()
        with ExitStack() as stack:
            self._log = stack.enter_context(tempfile.TemporaryFile())
            self._process = stack.enter_context(_launch(self._log))
            stack.callback(_kill, self._process, os.getpid())
            self._address = self._load(path)
            self.stop = weakref.finalize(self, stack.pop_all().close)

    def _load(self, path: Path) -> str:
        assert self._process.stdin and self._process.stdout
        own = {
            "sys_path": list(map(str, sys.path)),
            "path": str(path),
            "threads": thread_count(),
            "n_ctx": self.window,
            "cache_ram_mib": min(_MOST_CACHED, free_memory() // 8) // 2**20,
            "api_keys": [self._key],
        }
        with suppress(BrokenPipeError):  # It has ended, and its log says why.
            os.write(self._process.stdin.fileno(), json.dumps(_SETTINGS | own).encode() + b"\n")
        address = self._process.stdout.readline().decode().strip()
        if not address:
            raise ModelError(self._cause())
        return address.removeprefix("http://")

    def is_running(self) -> bool:
        """Whether the process is still there."""
        return self._process.poll() is None

    def ask(self, path: str, body: Json | None = None) -> Json:
        """Return the JSON answer to a POST of `body`, or without one to a GET."""
        return dict(json.loads(b"".join(self._lines(path, body))))

    def stream(self, body: Json) -> Generator[Json | None, None, None]:
        """Yield a chat completion's chunks, and None at each sign of life. Closing the generator stops the work."""
        options = {"stream": True, "stream_options": {"include_usage": True}, "return_progress": True}
        with closing(self._lines("/v1/chat/completions", body | options)) as lines:
            for line in lines:
                if line.startswith(b"data: [DONE]"):
                    return
                chunk = json.loads(line.removeprefix(b"data:")) if line.startswith(b"data:") else None
                if chunk and "error" in chunk:
                    raise _refusal(chunk)
                yield None if chunk is None or "prompt_progress" in chunk else chunk
        raise self._stopped()

    def _lines(self, path: str, body: Json | None) -> Generator[bytes, None, None]:
        headers = {"Authorization": f"Bearer {self._key}", "Content-Type": "application/json"}
        try:
            with closing(HTTPConnection(self._address)) as connection:
                connection.request("POST" if body else "GET", path, json.dumps(body) if body else None, headers)
                response: HTTPResponse = connection.getresponse()
                with response:
                    if response.status != 200:
                        raise _refusal(json.load(response))
                    yield from response
        except (OSError, HTTPException) as error:
            raise self._stopped() from error

    def _stopped(self) -> ModelError:
        return ModelError(f"llama.cpp stopped in mid-request: {self._cause()}. The next request starts it again.")

    def _cause(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            if self._process.wait(2) == -9:
                return "it was killed, most likely for lack of memory"
        log = ""
        with suppress(ValueError):  # Another thread has already replaced this server, and closed its log.
            self._log.seek(0)
            log = self._log.read().decode(errors="replace")
        if reason := re.search(r"error loading model\W+(.*)", log):
            return reason[1].strip(". \r")
        return log.strip()[-400:] or f"it ended with status {self._process.returncode}"


def _launch(log: IO[bytes]) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-P", str(Path(__file__).with_name("launch.py"))]
    environment = {**_ENVIRONMENT, **os.environ}
    pipe = subprocess.PIPE
    # In a process group of its own, it outlives a Ctrl-C that the program handles.
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=log, env=environment, process_group=0)


def _kill(process: subprocess.Popen[bytes], parent: int) -> None:
    if os.getpid() == parent:  # A forked copy of the program leaves it to the original.
        process.kill()


def _refusal(answer: Json) -> ProviderError:
    return ProviderError(answer["error"]["message"].strip(), answer["error"].get("code"))


def thread_count() -> int:
    """One for each core that this process may use, unless OMP_NUM_THREADS says otherwise."""
    if os.environ.get("OMP_NUM_THREADS", "").isdecimal():
        return max(1, int(os.environ["OMP_NUM_THREADS"]))
    limits = [psutil.cpu_count(logical=False) or os.cpu_count() or 1]
    if sys.platform == "linux":
        limits.append(len(os.sched_getaffinity(0)))
    with suppress(OSError, ValueError):  # a container's share
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        limits.append(math.ceil(int(quota) / int(period)))
    return min(limits)


def free_memory() -> int:
    """The bytes that a model could take now."""
    free: int = psutil.virtual_memory().available
    with suppress(OSError, ValueError):  # In a container, psutil reports the host's memory.
        free = min(free, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return free
