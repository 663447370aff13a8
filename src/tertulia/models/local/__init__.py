"""The embedded model: OpenAI-shaped requests answered by llama.cpp. Calls block, and any thread may make them."""

import time
import uuid
from collections.abc import Callable, Generator, Iterator
from contextlib import closing

from tertulia.messages import Json
from tertulia.models.local import engine, prompt, reply
from tertulia.models.local.weights import describe
from tertulia.models.streaming import Assembly

__all__ = ["complete", "describe", "stream"]


def complete(request: Json) -> Json:
    """Return the `chat.completion` that answers `request`."""
    assembly = Assembly(lambda text, choice: None)
    stream(request, assembly.add)
    return assembly.response()


def stream(request: Json, on_chunk: Callable[[Json], None]) -> None:
    """Answer a request piece by piece.

    Args:
        request: A chat completion request.
        on_chunk: Gets each `chat.completion.chunk`, the last with `usage`. If it raises, the model stops writing.
    """
    model = engine.load(request.get("model") or "default")
    body = prompt.translate(request, knows_tools=model.knows_tools, is_small=model.is_small)
    head = {
        "id": f"chatcmpl-{uuid.uuid4().hex}",
        "object": "chat.completion.chunk",
        "created": int(time.time()),
        "model": model.name,
    }
    usages = []
    for index in range(request.get("n") or 1):  # In turn: the prompt is read only once.
        seed = {"seed": body["seed"] + index} if isinstance(body.get("seed"), int) else {}
        with closing(model.write(body | seed)) as chunks:
            choice = _LocalChoice(chunks)
            for delta in choice.deltas(request, body):
                on_chunk(head | {"choices": [{"index": index, "delta": delta, "finish_reason": None}]})
        on_chunk(head | {"choices": [{"index": index, "delta": {}, "finish_reason": choice.finish_reason}]})
        usages.append(choice.usage)
    written = sum(usage["completion_tokens"] for usage in usages)
    totals = {"completion_tokens": written, "total_tokens": usages[0]["prompt_tokens"] + written}
    on_chunk(head | {"choices": [], "usage": usages[0] | totals})


class _LocalChoice:
    """One reply. `finish_reason` and `usage` are known once its deltas have been read."""

    def __init__(self, chunks: Generator[Json, None, None]) -> None:
        self._chunks = chunks
        self.finish_reason: str | None = None
        self.usage: Json = {}

    def deltas(self, request: Json, body: Json) -> Iterator[Json]:
        deltas = self._as_sent()
        if "grammar" in body:
            deltas = reply.with_call_parsed(deltas, is_json=body.get("reasoning_format") == "none")
        if speakers := prompt.speakers(request):
            deltas = reply.without_label(deltas, speakers)
        if not request.get("tools"):
            deltas = reply.with_function_call(deltas)
        called = None
        for delta in deltas:
            called = next((key for key in ("tool_calls", "function_call") if key in delta), called)
            yield delta
        if called and self.finish_reason != "length":
            self.finish_reason = called

    def _as_sent(self) -> Iterator[Json]:
        for chunk in self._chunks:
            self.usage = chunk.get("usage") or self.usage
            for choice in chunk["choices"]:
                self.finish_reason = choice["finish_reason"] or self.finish_reason
                if delta := {key: value for key, value in choice["delta"].items() if value and key != "role"}:
                    yield delta
