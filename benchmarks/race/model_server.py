"""A scripted OpenAI-compatible server that costs almost nothing. It is no model: the URL's path picks the script.

/tools-N-MS/v1   calls the tool `add` until the request holds N results, answering each after MS milliseconds
/speaker/v1      a different 2 kB reply each time
/selector/v1     names agent_0 to agent_4 in turn
/stream-N/v1     streams N tokens
/stats           calls and request bytes for each script since the last look
"""

import asyncio
import json
import re
from collections import Counter

RESULT = re.compile(rb'"role": ?"tool"')
calls: Counter[str] = Counter()
sent: Counter[str] = Counter()


def reply(script: str, body: bytes) -> dict:
    serial = calls[script]
    if script == "speaker":
        return {"content": f"Point {serial}. " + "All of this bears on the plan. " * 64}
    if script == "selector":
        name = f"agent_{serial % 5}"
        schema = (json.loads(body).get("response_format") or {}).get("json_schema", {}).get("schema")
        if not schema:
            return {"content": name}
        blank = {"boolean": False, "string": name}
        return {
            "content": json.dumps(
                {key: blank.get(kind.get("type"), name) for key, kind in schema["properties"].items()}
            )
        }
    done = len(RESULT.findall(body))
    if done >= int(script.split("-")[1]):
        return {"content": "TERMINATE"}
    call = {"name": "add", "arguments": f'{{"a": {done}, "b": 1}}'}
    return {"content": None, "tool_calls": [{"id": f"call_{serial}", "type": "function", "function": call}]}


async def answer(script: str, body: bytes) -> dict:
    if script == "stats":
        stats = {"calls": dict(calls), "bytes": dict(sent)}
        calls.clear()
        sent.clear()
        return stats
    calls[script] += 1
    sent[script] += len(body)
    message = {"role": "assistant", **reply(script, body)}
    if script.startswith("tools") and (delay := int(script.split("-")[2])):
        await asyncio.sleep(delay / 1000)
    finish = "tool_calls" if "tool_calls" in message else "stop"
    return {
        "id": f"chatcmpl-{calls[script]}",
        "object": "chat.completion",
        "created": 1,
        "model": "gpt-4o-mini-2024-07-18",
        "choices": [{"index": 0, "finish_reason": finish, "message": message}],
        "usage": {"prompt_tokens": len(body) // 4, "completion_tokens": 10, "total_tokens": len(body) // 4 + 10},
    }


def stream(tokens: int) -> bytes:
    chunk = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": "gpt-4o-mini-2024-07-18"}

    def event(delta: dict, finish_reason: str | None = None, **more: object) -> bytes:
        choices = [{"index": 0, "delta": delta, "finish_reason": finish_reason}]
        return f"data: {json.dumps(chunk | {'choices': choices} | more)}\n\n".encode()

    usage = {"prompt_tokens": 20, "completion_tokens": tokens, "total_tokens": 20 + tokens}
    ending = [event({}, "stop"), event({}, choices=[], usage=usage), b"data: [DONE]\n\n", b""]
    pieces = [event({"role": "assistant", "content": ""}), *[event({"content": " word"})] * tokens, *ending]
    head = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
    return head + b"".join(b"%x\r\n%s\r\n" % (len(piece), piece) for piece in pieces)


async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        while True:
            head = await reader.readuntil(b"\r\n\r\n")
            length = re.search(rb"(?i)content-length: *(\d+)", head)
            body = await reader.readexactly(int(length[1]) if length else 0)
            script = head.split()[1].split(b"/")[1].decode()
            if script.startswith("stream"):
                calls[script] += 1
                writer.write(stream(int(script.split("-")[1])))
                continue
            raw = json.dumps(await answer(script, body)).encode()
            writer.write(
                b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n%s" % (len(raw), raw)
            )
    except (asyncio.IncompleteReadError, ConnectionError):
        writer.close()


async def main() -> None:
    server = await asyncio.start_server(serve, "127.0.0.1", 0, backlog=2048)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
