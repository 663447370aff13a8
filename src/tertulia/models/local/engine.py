"""The mistralrs engine: one per model, shared by every thread."""

import atexit
import os
import threading
import time
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from tertulia.errors import ContextOverflow, ModelError, require
from tertulia.models.local import traits, weights
from tertulia.models.local.prompt import Job

REPLY_ROOM = 256  # Tokens that a prompt must leave free, unless the reply is capped lower.
EXIT_WAIT = 5  # Seconds. The engine cannot be stopped while it reads a prompt.

_models: dict[str | Path, "Model"] = {}
_loading = threading.Lock()
_leaving = threading.Event()


def load(name: str) -> "Model":
    if name not in _models:
        with _loading:
            if name not in _models:
                real_name, folder = weights.locate(name)
                _models[name] = _models[folder] = _models.get(folder) or Model(real_name, folder)
    return _models[name]


@atexit.register
def _leave() -> None:
    """Get our threads out of the engine: one that returns from it during shutdown aborts the process."""
    _leaving.set()
    deadline = time.monotonic() + EXIT_WAIT
    for model in set(_models.values()):
        if model.turn.acquire(timeout=max(0, deadline - time.monotonic())):
            model.turn.release()


@contextmanager
def _engine_settings() -> Iterator[None]:
    """Set the variables that the engine reads as it starts, without leaving them to child processes."""
    # It logs to stdout. Its threads spin as they wait, which is eight times slower beside a busy process.
    spin = "CANDLE_BARRIER_POOL_SPIN_LIMIT"
    ours = {"RUST_LOG": "off", spin: os.environ.get(spin, "300")}
    theirs = {name: os.environ[name] for name in ours if name in os.environ}
    os.environ.update(ours)
    try:
        yield
    finally:
        for name in ours:
            del os.environ[name]
        os.environ.update(theirs)


class Model:
    def __init__(self, name: str, folder: Path) -> None:
        self.name = name
        self.traits = traits.read(folder)
        # Requests take turns. The runner raises if two threads enter it, and a cancelled one should never start.
        self.turn = threading.Lock()
        try:
            with _engine_settings():
                self._library = require("mistralrs", "local")
                dtype = self._library.ModelDType.F16 if self.traits.half_precision else self._library.ModelDType.Auto
                which = self._library.Which.Plain(str(folder), dtype=dtype)
                self._runner = self._library.Runner(which, prefix_cache_n=8, token_source="none")
        except ValueError as error:
            raise ModelError(f"{name} cannot be loaded: {_cause(error)}. {weights.EXAMPLE}") from error
        self.window: int = self._runner.max_sequence_length()

    def start(self, job: Job) -> Any:
        """Return the engine's chunks, while holding `turn`. Dropping them stops the job."""
        text = "\n".join(message["content"] for message in job.messages)
        # The engine does not say how long a prompt is, so its template is allowed for generously.
        extra = 32 + 6 * len(job.messages) + min(job.options["max_tokens"], REPLY_ROOM)
        request = self._library.ChatCompletionRequest(
            messages=job.messages, model="default", stream=True, enable_thinking=False, **job.options
        )
        if len(text.encode()) + extra > self.window:  # A token is at least one byte.
            needed = len(self._runner.tokenize_text(text, False, None)) + extra
            if needed > self.window:
                raise self.overflow(needed)
        return self._runner.send_chat_completion_request(request)

    def overflow(self, needed: int | None) -> ContextOverflow:
        size = f"about {needed}" if needed else "more"
        message = f"{self.name} holds {self.window} tokens, but this request needs {size}. Shorten the messages."
        return ContextOverflow(message, limit=self.window, needed=needed)


class Run:
    """One reply. The reason and the counts are known once `pieces` has ended."""

    finish_reason = "stop"
    prompt_tokens = completion_tokens = 0

    def __init__(self, model: Model, job: Job) -> None:
        self._model, self._job = model, job
        self._chunks: SimpleQueue[Any] = SimpleQueue()
        self._closed = False

    def pieces(self) -> Generator[str, None, None]:
        # A wait inside the engine is deaf to Ctrl-C, so another thread does it.
        threading.Thread(target=self._pump, name="tertulia-local", daemon=True).start()
        try:
            while (chunk := self._chunks.get()) is not None:
                if isinstance(chunk, BaseException):
                    raise self._explain(chunk) from chunk.__cause__
                choice = chunk.choices[0]
                if chunk.usage:
                    self.prompt_tokens = chunk.usage.prompt_tokens
                    self.completion_tokens = chunk.usage.completion_tokens
                if choice.finish_reason == "length":
                    self.finish_reason = "length"
                yield choice.delta.content or ""
        finally:
            self._closed = True

    def _pump(self) -> None:
        with self._model.turn:
            try:
                for chunk in self._model.start(self._job) if self._wanted() else ():
                    self._chunks.put(chunk)
                    if not self._wanted():
                        break
            except BaseException as error:  # A panic in the engine is not an Exception.
                self._chunks.put(error)
        self._chunks.put(ModelError("The program is ending.") if _leaving.is_set() else None)

    def _wanted(self) -> bool:
        return not (self._closed or _leaving.is_set())

    def _explain(self, error: BaseException) -> ModelError:
        if isinstance(error, ModelError):
            return error
        if "sequence length is greater" in str(error):
            return self._model.overflow(None)
        fix = "Check the schemas in response_format and tools" if "grammar" in str(error) else "Check the request"
        return ModelError(f"{self._model.name} could not answer: {_cause(error)}. {fix}.")


def _cause(error: BaseException) -> str:
    """The engine's message without its native backtrace."""
    return str(error).partition("\n")[0].rstrip(". ")
