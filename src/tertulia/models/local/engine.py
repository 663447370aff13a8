"""Loaded models, each shared by every thread, and how requests share a model's window."""

import json
import re
import threading
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from importlib.util import find_spec
from pathlib import Path

from tertulia import _bridge
from tertulia.errors import ContextOverflow, ModelError, require
from tertulia.messages import Json
from tertulia.models import deadline
from tertulia.models.local import weights
from tertulia.models.local.server import SLOTS, LlamaServer, free_memory

FIRST_WINDOW = 4096  # tokens. A window takes its memory at once, so it starts small and doubles when it must.
REPLY_ROOM = 256  # Tokens that a prompt must leave free, unless the reply is capped lower.
_POLL = 0.2  # seconds between a waiting request's checks on whether it is still wanted
_LOOKS_LIKE_TOKEN = re.compile(r'<[^<>\s"\\]{1,40}>|\[/?[A-Z_]{2,30}\]')

_models: dict[str | Path, "Model"] = {}
_loading = threading.Lock()


def load(name: str) -> "Model":
    """Return the model that `name` means, fetching and starting it at first use."""
    if name in _models:
        return _models[name]
    if not find_spec("xllamacpp"):  # Only the child process needs to import it.
        require("xllamacpp", "local")
    while not _loading.acquire(timeout=_POLL):
        _check_wanted()
    try:
        if name not in _models:
            real_name, path = weights.locate(name)
            _models[name] = _models[path] = _models.get(path) or Model(real_name, path)
    finally:
        _loading.release()
    return _models[name]


def _check_wanted() -> None:
    _bridge.check_cancelled()
    deadline.check()


class Model:
    """A GGUF file and the server that runs it."""

    def __init__(self, name: str, path: Path) -> None:
        self.name = name
        self._path = path
        self._changed = threading.Condition()
        self._waiting: deque[object] = deque()
        self._reserved: list[int] = []  # tokens, for each reply that is being written
        self._server = self._start(FIRST_WINDOW)
        self._next_window = FIRST_WINDOW

        facts = self._server.ask("/v1/models")["data"][0]["meta"]
        abilities = self._server.ask("/props")["chat_template_caps"]
        self.is_small: bool = facts["n_params"] < 1e9
        self.knows_tools: bool = abilities["supports_tools"] and abilities["supports_tool_calls"]
        bytes_per_token = facts["n_params"] / facts["n_embd"] / 3  # at most, for a transformer of the usual shape
        self.window: int = min(facts["n_ctx_train"], FIRST_WINDOW + int(0.75 * free_memory() / bytes_per_token))

    def _start(self, window: int) -> LlamaServer:
        try:
            return LlamaServer(self._path, window)
        except ModelError as error:
            fix = "Check that the file is whole; a new architecture may need a newer xllamacpp"
            raise ModelError(f"llama.cpp cannot load {self.name}: {error}. {fix}.") from None

    def write(self, body: Json) -> Generator[Json, None, None]:
        """Yield the chunks of one reply to the chat request `body`. Closing the generator stops the work."""
        with self._changed:  # The server is not replaced meanwhile.
            if not self._server.is_running():
                self._restart()
            body = body | {"messages": self._without_control_tokens(body["messages"])}
            prompt_tokens = self._server.ask("/v1/chat/completions/input_tokens", body)["input_tokens"]
        needed = prompt_tokens + min(body["max_tokens"], REPLY_ROOM)
        if needed > self.window:
            message = f"{self.name} holds {self.window} tokens, but this request needs {needed}. Shorten the messages."
            raise ContextOverflow(message, limit=self.window, needed=needed)
        tokens = min(prompt_tokens + body["max_tokens"], self.window)
        body["max_tokens"] = tokens - prompt_tokens
        with self._reserve(tokens) as server, closing(server.stream(body)) as chunks:
            for chunk in chunks:
                _check_wanted()
                if chunk:
                    yield chunk

    def _without_control_tokens(self, messages: list[Json]) -> list[Json]:
        """Split each control token in the text, so that a message cannot end its turn and forge another."""
        text = json.dumps(messages, ensure_ascii=False).encode(errors="replace").decode()
        if suspects := "\n".join(set(_LOOKS_LIKE_TOKEN.findall(text))):
            control = self._pieces(suspects, parse_special=True) - self._pieces(suspects, parse_special=False)
            text = _LOOKS_LIKE_TOKEN.sub(lambda tag: _split(tag[0]) if tag[0] in control else tag[0], text)
        return list(json.loads(text))

    def _pieces(self, text: str, *, parse_special: bool) -> set[str]:
        answer = self._server.ask("/tokenize", {"content": text, "parse_special": parse_special, "with_pieces": True})
        return {str(token["piece"]) for token in answer["tokens"]}

    @contextmanager
    def _reserve(self, tokens: int) -> Iterator[LlamaServer]:
        """Wait in line for a slot and room in the window: when that fills, llama.cpp fails every reply in it."""
        ticket = object()
        with self._changed:
            self._waiting.append(ticket)
            try:
                _check_wanted()
                while not (self._waiting[0] is ticket and self._make_room(tokens)):
                    self._changed.wait(_POLL)
                    _check_wanted()
            finally:
                self._waiting.remove(ticket)
                self._changed.notify_all()
            self._reserved.append(tokens)
            server = self._server
        try:
            yield server
        finally:
            with self._changed:
                self._reserved.remove(tokens)
                self._changed.notify_all()

    def _make_room(self, tokens: int) -> bool:
        """Whether a request can start now. A window that is too small is left to empty, and is then replaced."""
        if len(self._reserved) == SLOTS:
            return False
        total = sum(self._reserved) + tokens
        while self._next_window < min(total, self.window):
            self._next_window = min(2 * self._next_window, self.window)
        if self._next_window > self._server.window:
            if self._reserved:
                return False
            self._restart()
        return total <= self._server.window

    def _restart(self) -> None:
        window, self._next_window = self._next_window, self._server.window  # A size that fails is not kept.
        self._server.stop()
        self._server = self._start(window)
        self._next_window = window


def _split(token: str) -> str:
    return f"{token[0]} {token[1:]}"
