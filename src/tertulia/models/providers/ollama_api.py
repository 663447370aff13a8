"""Ollama's own chat API, translated from and to chat completions."""

import json
from itertools import count

from tertulia.errors import ModelError
from tertulia.messages import Json, parts_of
from tertulia.models.failures import error_in
from tertulia.models.providers import OnChunk, shapes

OWN_OPTIONS = frozenset({
    "num_ctx", "num_predict", "num_keep", "num_batch", "num_gpu", "num_thread", "main_gpu", "use_mmap", "top_k",
    "typical_p", "tfs_z", "repeat_penalty", "repeat_last_n", "mirostat", "mirostat_eta", "mirostat_tau", "think",
    "min_p", "keep_alive",
})  # fmt: skip

_TOP_LEVEL = ("model", "tools", "think", "keep_alive", "format")
_NO_OPTIONS = (
    *_TOP_LEVEL, "messages", "stream", "stream_options", "response_format", "reasoning_effort", "tool_choice",
    "parallel_tool_calls", "user", "n",
)  # fmt: skip


def body_for(request: Json) -> Json:
    """Takes a `shapes.prepared` request whose images are embedded."""
    options = {key: value for key, value in request.items() if key not in _NO_OPTIONS}
    if "max_tokens" in options:
        options.setdefault("num_predict", options.pop("max_tokens"))
    body = {key: request[key] for key in _TOP_LEVEL if key in request}
    if request.get("tool_choice") == "none":
        body.pop("tools", None)
    wanted = request.get("response_format", {})
    if wanted.get("type") in ("json_object", "json_schema"):
        body["format"] = wanted["json_schema"]["schema"] if "json_schema" in wanted else "json"
    if effort := request.get("reasoning_effort"):
        body.setdefault("think", effort != "none" and effort)
    names = {call["id"]: call["function"]["name"] for m in request["messages"] for call in m.get("tool_calls", ())}
    messages = [_message(message, names) for message in request["messages"]]
    # Left to itself, it drops the oldest turns of a long request, and the task when a reply fills the window.
    no_cuts = {"truncate": False, "shift": False}
    return {**body, "messages": messages, "options": options, "stream": bool(request.get("stream")), **no_cuts}


def _message(message: Json, call_names: dict[str, str]) -> Json:
    parts = parts_of(message.get("content") or "")
    optional = {
        "images": [part["image_url"]["url"].partition(",")[2] for part in parts if "image_url" in part],
        "thinking": message.get("reasoning"),
        "tool_name": call_names.get(message.get("tool_call_id", "")),
        "tool_calls": [
            {"function": {"name": call["function"]["name"], "arguments": json.loads(call["function"]["arguments"])}}
            for call in message.get("tool_calls", ())
        ],
    }
    text = "\n".join(part["text"] for part in parts if "text" in part)
    return {"role": message["role"], "content": text, **{key: value for key, value in optional.items() if value}}


def completion(answer: Json) -> Json:
    if isinstance(answer, dict) and answer.get("error"):
        raise error_in(answer)
    try:
        said = answer["message"]
        calls = [
            shapes.call(call.get("id") or "", call["function"]["name"], call["function"].get("arguments") or {})
            for call in said.get("tool_calls") or ()
        ]
    except (KeyError, TypeError, AttributeError):
        raise ModelError("The answer is not from Ollama. Check base_url and api_type.") from None
    message = shapes.message(said.get("content") or "", calls, reasoning=said.get("thinking"))
    ending = answer.get("done_reason") if answer.get("done") else "error"
    usage = shapes.usage(answer.get("prompt_eval_count") or 0, answer.get("eval_count") or 0)
    return shapes.completion(None, answer.get("model"), message, None if ending == "stop" else ending, usage)


class OllamaEvents:
    """Each line of a stream is a small answer. The last is marked `done`."""

    def __init__(self, on_chunk: OnChunk) -> None:
        self._on_chunk = on_chunk
        self._call_numbers = count()
        self._has_calls = False

    def add(self, line: Json) -> None:
        if line.get("object") == "done":
            return
        whole = completion(line)
        choice = whole["choices"][0]
        for call in choice["message"].get("tool_calls", ()):
            call["index"], self._has_calls = next(self._call_numbers), True
        if not line.get("done"):
            self._on_chunk({"choices": [{"delta": choice["message"]}]})
            return
        if self._has_calls and choice["finish_reason"] == "stop":
            choice["finish_reason"] = "tool_calls"
        self._on_chunk(whole)
