"""Loopback servers that speak each provider's own protocol, and refuse what that provider is known to refuse.

A reply is text, or a list of `Call`s. Each uses 100 + 10 tokens.
"""

import json
import re
import struct
import threading
import zlib
from collections import deque
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise

from support import Raw, Refuse, unacceptable

KEY = "canary-key-0123456789"
HANG, HANG_UP = object(), object()


def halves(text):
    return [text[: len(text) // 2], text[len(text) // 2 :]]


def events(items, named=False):
    lines = ((f"event: {item['type']}\n" if named else "") + f"data: {json.dumps(item)}\n\n" for item in items)
    return Raw("".join(lines), "text/event-stream")


def out_of_turn(roles):
    return roles[0] != "user" or roles[-1] != "user" or any(one == other for one, other in pairwise(roles))


class Chat:
    """The OpenAI-like APIs."""

    path, settings = "/v1/chat/completions", {}
    too_long = 400, "Please reduce the length of the messages or completion. Current length is 900 while limit is 450"

    def refusal(self, body):
        if any(
            call.keys() - {"id", "type", "function", "index"}
            for m in body["messages"]
            for call in m.get("tool_calls", ())
        ):
            return "a call has an unsupported property"
        return unacceptable(
            {**body, "messages": [{k: v for k, v in m.items() if k != "prefix"} for m in body["messages"]]}
        )

    def error(self, status, text):
        return {"error": {"message": text, "type": "invalid_request_error"}}

    def head(self, kind):
        return {"id": "r", "object": kind, "created": 1, "model": "m", "system_fingerprint": "f"}

    usage = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}

    def calls(self, calls):
        return [{"index": i, "id": f"abcdefgh{i}", "type": "function", "function": c} for i, c in enumerate(calls)]

    def whole(self, text, calls):
        message = {"role": "assistant", "content": text, "tool_calls": self.calls(calls) or None}
        choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if calls else "stop"}
        return {**self.head("chat.completion"), "choices": [choice], "usage": self.usage, "time_info": {}}

    def stream(self, text, calls):
        deltas = [{"tool_calls": [call]} for call in self.calls(calls)] or [{"content": half} for half in halves(text)]
        head = self.head("chat.completion.chunk")
        pieces = [{**head, "choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas]
        last = {**head, "choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}], **self.closing()}
        return events([*pieces, last])

    def closing(self):
        return {"usage": self.usage}


class Groq(Chat):
    path = "/openai/v1/chat/completions"
    too_long = 413, "Request too large for model `m` on tokens per minute (TPM): Limit 450, Requested 900"

    def closing(self):
        return {"x_groq": {"id": "r", "usage": self.usage}}


class Together(Chat):
    path = "/chat/completions"
    too_long = (
        422,
        "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 450. Given: 900 `inputs` tokens",
    )


class Mistral(Chat):
    too_long = 400, "Prompt contains 900 tokens, too large for model with 450 maximum context length"

    def refusal(self, body):
        ids = [call["id"] for message in body["messages"] for call in message.get("tool_calls", ())]
        if not all(re.fullmatch("[A-Za-z0-9]{9}", one) for one in ids):
            return "Tool call id must be a-z, A-Z, 0-9, with a length of 9."
        return "Expected a user or tool turn" if body["messages"][-1]["role"] == "assistant" else super().refusal(body)

    def error(self, status, text):
        return {"object": "error", "message": text, "type": "invalid_request_error"}


class Cohere(Chat):
    path = "/v2/chat"
    too_long = 400, "too many tokens: total number of tokens in the prompt cannot exceed 450 - received 900."
    usage = {"tokens": {"input_tokens": 100, "output_tokens": 10}}

    def error(self, status, text):
        return {"id": "e", "message": text}

    def calls(self, calls):
        return [{"id": f"c_{i}", "type": "function", "function": call} for i, call in enumerate(calls)]

    def whole(self, text, calls):
        said = {"tool_calls": self.calls(calls)} if calls else {"content": [{"type": "text", "text": text}]}
        ending = "TOOL_CALL" if calls else "COMPLETE"
        return {"id": "r", "finish_reason": ending, "message": {"role": "assistant", **said}, "usage": self.usage}

    def stream(self, text, calls):
        def event(kind, index, **message):
            return {"type": kind, "index": index, "delta": {"message": message}}

        pieces = [event("content-delta", 0, content={"text": half}) for half in halves(text) if half]
        for i, call in enumerate(self.calls(calls)):
            pieces.append(
                event("tool-call-start", i, tool_calls={**call, "function": {**call["function"], "arguments": ""}})
            )
            for half in halves(call["function"]["arguments"]):
                pieces.append(event("tool-call-delta", i, tool_calls={"function": {"arguments": half}}))
        return events(
            [*pieces, {"type": "message-end", "delta": {"finish_reason": "COMPLETE", "usage": self.usage}}], True
        )


class Anthropic:
    path, settings = "/v1/messages", {}
    too_long = 400, "prompt is too long: 900 tokens > 450 maximum"
    thinking = {"type": "thinking", "thinking": "A tool would help.", "signature": "c2lnbmVk"}

    def refusal(self, body):
        blocks = [block for m in body["messages"] if isinstance(m["content"], list) for block in m["content"]]
        ids = [block["id"] for block in blocks if block["type"] == "tool_use"]
        if len(set(ids)) < len(ids) or not all(re.fullmatch(r"[\w-]+", one) for one in ids):
            return "tool_use ids must be unique and match the pattern"
        if ids != [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]:
            return "tool_use without tool_result"
        return "roles are out of turn" if out_of_turn([m["role"] for m in body["messages"]]) else None

    def error(self, status, text):
        return {"type": "error", "error": {"type": "invalid_request_error", "message": text}}

    def whole(self, text, calls):
        uses = [
            {"type": "tool_use", "id": f"toolu_{i}", "name": call["name"], "input": json.loads(call["arguments"])}
            for i, call in enumerate(calls)
        ]
        return {
            "id": "r", "type": "message", "role": "assistant", "model": "m",
            "content": [self.thinking, *uses] if calls else [{"type": "text", "text": text}],
            "stop_reason": "tool_use" if calls else "end_turn", "usage": {"input_tokens": 100, "output_tokens": 10},
        }  # fmt: skip

    def of_blocks(self, blocks, stream):
        whole = {**self.whole("", []), "content": blocks, "stop_reason": "tool_use"}
        return self.as_stream(whole) if stream else Raw(whole)

    def stream(self, text, calls):
        return self.as_stream(self.whole(text, calls))

    def as_stream(self, whole):
        opening = {**whole, "content": [], "stop_reason": None, "usage": {"input_tokens": 100, "output_tokens": 1}}
        items = [{"type": "message_start", "message": opening}]
        for index, block in enumerate(whole["content"]):
            if block["type"] == "tool_use":
                empty = {"input": {}}
                deltas = [{"type": "input_json_delta", "partial_json": h} for h in halves(json.dumps(block["input"]))]
            elif block["type"] == "redacted_thinking":
                empty, deltas = {}, []
            else:
                fields = [key for key in block if key != "type"]
                empty = dict.fromkeys(fields, "")
                deltas = [{"type": f"{key}_delta", key: half} for key in fields[:1] for half in halves(block[key])]
                deltas += [{"type": "signature_delta", "signature": block[key]} for key in fields[1:]]
            items.append({"type": "content_block_start", "index": index, "content_block": block | empty})
            items += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
            items.append({"type": "content_block_stop", "index": index})
        end = {"type": "message_delta", "delta": {"stop_reason": whole["stop_reason"]}, "usage": {"output_tokens": 10}}
        return events([*items, end, {"type": "message_stop"}], True)


class Gemini:
    path, settings = r".*/models/m:(streamG|g)enerateContent.*", {}
    too_long = 400, "The input token count (900) exceeds the maximum number of tokens allowed (450)."

    def refusal(self, body):
        for before, turn in pairwise(body["contents"]):
            if any("functionCall" in part for part in turn["parts"]) and before["role"] != "user":
                return "A function call turn must come immediately after a user turn or a function response turn."
        return "roles are out of turn" if out_of_turn([turn["role"] for turn in body["contents"]]) else None

    def error(self, status, text):
        return {"error": {"code": status, "message": text, "status": "INVALID_ARGUMENT"}}

    def whole(self, text, calls):
        parts = [{"functionCall": {"name": call["name"], "args": json.loads(call["arguments"])}} for call in calls]
        parts = [{**parts[0], "thoughtSignature": "c2lnbmVk"}, *parts[1:]] if parts else [{"text": text}] * bool(text)
        return {
            "candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}],
            "usageMetadata": {"promptTokenCount": 100, "candidatesTokenCount": 10, "totalTokenCount": 110},
            "modelVersion": "m",
        }

    def stream(self, text, calls):
        return events([self.whole("", calls)] if calls else [self.whole(half, []) for half in halves(text)])


class Bedrock:
    path = r"/model/m/converse(-stream)?"
    settings = {"api_key": None, "aws_region": "us-east-1", "aws_access_key": "AKIAEXAMPLE", "aws_secret_key": KEY}
    too_long = 400, "Input is too long for requested model."
    usage = {"usage": {"inputTokens": 100, "outputTokens": 10, "totalTokens": 110}, "metrics": {"latencyMs": 1}}

    def refusal(self, body):
        blocks = [block for message in body["messages"] for block in message["content"]]
        results = [part for block in blocks for part in block.get("toolResult", {}).get("content", ())]
        if results and "toolConfig" not in body:
            return "The toolConfig field must be defined when using toolUse and toolResult content blocks."
        if not all(isinstance(part.get("json", {}), dict) for part in results):
            return "Provide a json object for the field and try again."
        return "roles are out of turn" if out_of_turn([m["role"] for m in body["messages"]]) else None

    def error(self, status, text):
        return {"message": text}

    def whole(self, text, calls):
        uses = [
            {"toolUse": {"toolUseId": f"tooluse_{i}", "name": call["name"], "input": json.loads(call["arguments"])}}
            for i, call in enumerate(calls)
        ]
        message = {"role": "assistant", "content": uses or [{"text": text}]}
        return {"output": {"message": message}, "stopReason": "tool_use" if calls else "end_turn", **self.usage}

    def of_blocks(self, blocks, stream):
        if not stream:
            return Raw({**self.whole("", []), "output": {"message": {"role": "assistant", "content": blocks}}})
        items = []
        for index, block in enumerate(blocks):
            if "toolUse" in block:
                start = {"toolUse": {key: block["toolUse"][key] for key in ("toolUseId", "name")}}
                items.append(("contentBlockStart", {"contentBlockIndex": index, "start": start}))
                continue
            thought = block.get("reasoningContent", {}).get("reasoningText", {})
            deltas = [{"reasoningContent": {key: value}} for key, value in thought.items()] or [block]
            items += [("contentBlockDelta", {"contentBlockIndex": index, "delta": delta}) for delta in deltas]
        return self.framed(items, "tool_use")

    def stream(self, text, calls, ending="end_turn"):
        items = [("messageStart", {"role": "assistant"})]
        items += [("contentBlockDelta", {"contentBlockIndex": 0, "delta": {"text": h}}) for h in halves(text) if h]
        for i, call in enumerate(calls):
            start = {"toolUse": {"toolUseId": f"tooluse_{i}", "name": call["name"]}}
            items.append(("contentBlockStart", {"contentBlockIndex": i, "start": start}))
            for half in halves(call["arguments"]):
                items.append(("contentBlockDelta", {"contentBlockIndex": i, "delta": {"toolUse": {"input": half}}}))
        return self.framed(items, ending)

    def framed(self, items, ending):
        items = [*items, ("messageStop", {"stopReason": ending}), ("metadata", self.usage)]
        return Raw(b"".join(self.frame(*item) for item in items), "application/vnd.amazon.eventstream")

    def frame(self, kind, payload):
        headers = b"".join(
            struct.pack(f">B{len(name)}sBH{len(value)}s", len(name), name, 7, len(value), value)
            for name, value in {b":event-type": kind.encode(), b":message-type": b"event"}.items()
        )
        body = headers + json.dumps(payload).encode()
        prelude = struct.pack(">II", len(body) + 16, len(headers))
        framed = prelude + struct.pack(">I", zlib.crc32(prelude)) + body
        return framed + struct.pack(">I", zlib.crc32(framed))


class Ollama:
    path, settings = "/api/chat", {"num_ctx": 4096}
    too_long = 400, "the input length exceeds the context length"

    def refusal(self, body):
        return None

    def error(self, status, text):
        return {"error": text}

    def whole(self, text, calls):
        made = [{"function": {**call, "arguments": json.loads(call["arguments"])}} for call in calls]
        return {
            "model": "m", "created_at": "2026-01-01T00:00:00Z", "done": True, "done_reason": "stop",
            "message": {"role": "assistant", "content": text, "tool_calls": made},
            "prompt_eval_count": 100, "eval_count": 10,
        }  # fmt: skip

    def stream(self, text, calls):
        first, second = halves(text)
        opening = {"model": "m", "done": False, "message": {"role": "assistant", "content": first}}
        return Raw(f"{json.dumps(opening)}\n{json.dumps(self.whole(second, calls))}\n", "application/x-ndjson")


class Responses(Chat):
    path = r"(/openai)?/responses(\?.*)?"
    too_long = 400, "Your input exceeds the context window of this model. Please adjust your input and try again."

    def refusal(self, body):
        def ids(kind):
            return [item["call_id"] for item in body["input"] if item.get("type") == kind]

        if any("role" in item and (item.get("type") != "message" or "name" in item) for item in body["input"]):
            return "Unknown parameter in input"
        if any(tool["type"] == "function" and not tool.keys() >= {"name", "strict"} for tool in body.get("tools", ())):
            return "Missing required parameter in tools"
        return "No tool output found for a call" if ids("function_call") != ids("function_call_output") else None

    def whole(self, text, calls, before=(), notes=()):
        part = {"type": "output_text", "text": text, "annotations": list(notes)}
        output = [{"type": "function_call", "id": f"fc_{i}", "call_id": f"call_{i}", **c} for i, c in enumerate(calls)]
        said = {"type": "message", "id": "msg", "role": "assistant", "status": "completed", "content": [part]}
        return {
            "id": "resp", "object": "response", "created_at": 1, "model": "m", "status": "completed", "error": None,
            "output": [{"type": "reasoning", "id": "rs", "summary": []}, *before, *(output or [said])],
            "usage": {"input_tokens": 100, "output_tokens": 10, "input_tokens_details": {"cached_tokens": 0}},
        }  # fmt: skip

    def stream(self, text, calls, **more):
        deltas = [{"type": "response.output_text.delta", "item_id": "msg", "delta": h} for h in halves(text) if h]
        return events([*deltas, {"type": "response.completed", "response": self.whole(text, calls, **more)}], True)


WIRES = {
    "anthropic": Anthropic, "google": Gemini, "bedrock": Bedrock, "mistral": Mistral, "together": Together,
    "groq": Groq, "cohere": Cohere, "cerebras": Chat, "ollama": Ollama, "responses": Responses,
}  # fmt: skip


class WireServer(ThreadingHTTPServer):
    retry_headers = {"retry-after": 0, "retry-after-ms": 1}
    request_queue_size = 256

    def __init__(self, api_type):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.api_type, self.wire, self.url = api_type, WIRES[api_type](), f"http://127.0.0.1:{self.server_port}"
        self.script, self.requests, self.headers, self.paths, self.peers = deque(), [], [], [], set()
        self.closed = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def model(self, *replies, **settings):
        """Script the replies. Gives an entry for this server."""
        self.script.extend(replies)
        entry = {"api_type": self.api_type, "model": "m", "base_url": self.url, "api_key": KEY}
        return {key: value for key, value in (entry | self.wire.settings | settings).items() if value is not None}

    def sent(self, index=-1):
        return json.dumps(self.requests[index])

    def answer(self, path, body):
        if not re.fullmatch(self.wire.path, path):
            return Refuse(404, path)
        reason = self.wire.refusal(body)
        reply = Refuse(400, reason) if reason else self.script.popleft() if self.script else Refuse(418, "no script")
        reply = reply(body) if callable(reply) else reply
        if not isinstance(reply, str | list):
            return reply
        text, calls = (reply, []) if isinstance(reply, str) else ("", [call.function for call in reply])
        is_stream = body.get("stream") or "stream" in path
        return self.wire.stream(text, calls) if is_stream else Raw(self.wire.whole(text, calls))

    def server_close(self):
        self.closed.set()
        self.socket.close()

    def handle_error(self, request, client_address):
        if not self.closed.is_set():
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_POST(self):
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["content-length"])))
        server.requests.append(body)
        server.headers.append(self.headers)
        server.paths.append(self.path)
        server.peers.add(self.client_address)
        reply = server.answer(self.path, body)
        if reply is HANG:
            server.closed.wait()
        if reply in (HANG, HANG_UP):
            self.close_connection = True
            return
        status = getattr(reply, "status", 200)
        raw = reply.body if status == 200 else server.wire.error(status, reply.body["error"]["message"])
        raw = raw if isinstance(raw, bytes) else (raw if isinstance(raw, str) else json.dumps(raw)).encode()
        self.send_response(status)
        kind = getattr(reply, "content_type", "application/json")
        for name, value in {"content-type": kind, "content-length": len(raw), **server.retry_headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(raw)

    def log_message(self, *_):
        pass
