"""The embedded model: OpenAI-shaped requests answered in this process. Calls block, and any thread may make them."""

import time
import uuid
from collections.abc import Callable, Generator
from contextlib import closing
from typing import Any

from tertulia import _bridge
from tertulia.messages import calls_in
from tertulia.models.local import engine, prompt, reply
from tertulia.models.local.weights import describe
from tertulia.models.streaming import Assembly

__all__ = ["complete", "describe", "pump", "stream"]


def stream(request: dict[str, Any]) -> Generator[dict[str, Any], None, None]:
    """Yield `chat.completion.chunk` dicts, the last with `usage`. Closing the iterator stops generation."""
    model = engine.load(request.get("model") or "default")
    job = prompt.translate(request, model.traits)
    head = {
        "id": f"chatcmpl-{uuid.uuid4().hex}",
        "object": "chat.completion.chunk",
        "created": int(time.time()),
        "model": model.name,
    }
    read = written = 0
    for index in range(request.get("n") or 1):  # In turn; the prefix cache spares reading the prompt again.
        run = engine.Run(model, job)
        with closing(run.pieces()) as pieces:
            for delta in reply.deltas(pieces, job):
                yield {**head, "choices": [{"index": index, "delta": delta, "finish_reason": None}]}
        # A reply's calls come last. One that was cut short is not among them.
        reason = next((key for key in ("tool_calls", "function_call") if key in delta), run.finish_reason)
        yield {**head, "choices": [{"index": index, "delta": {}, "finish_reason": reason}]}
        read, written = run.prompt_tokens, written + run.completion_tokens
    usage = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
    yield {**head, "choices": [], "usage": usage}


def pump(request: dict[str, Any], on_chunk: Callable[[dict[str, Any]], None]) -> None:
    """Pass on each chunk, until the reply ends or the caller is cancelled."""
    with closing(stream(request)) as chunks:
        for chunk in chunks:
            _bridge.check_cancelled()
            on_chunk(chunk)


def complete(request: dict[str, Any]) -> dict[str, Any]:
    """Return one `chat.completion` dict."""
    assembly = Assembly(lambda text, choice: None)
    pump(request, assembly.add)
    response = assembly.response()
    for message in (choice["message"] for choice in response["choices"]):
        if calls_in(message):
            message["content"] = message["content"] or None
    return response
