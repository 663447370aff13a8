"""No framework: a bare loop on the OpenAI SDK's cheapest call, `post`, over aiohttp when async."""

import json

import openai

from contestants import KEY, MODEL, SYSTEM, TASK, add

SCHEMA = {"type": "object", "properties": {"a": {"type": "integer"}, "b": {"type": "integer"}}, "required": ["a", "b"]}
TOOLS = [{"type": "function", "function": {"name": "add", "description": add.__doc__, "parameters": SCHEMA}}]


def opening():
    messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": TASK}]
    return {"model": MODEL, "tools": TOOLS, "messages": messages}


def goes_on(body, response):
    message = response["choices"][0]["message"]
    body["messages"].append(message)
    for call in message.get("tool_calls", ()):
        result = add(**json.loads(call["function"]["arguments"]))
        body["messages"].append({"role": "tool", "tool_call_id": call["id"], "content": str(result)})
    return "tool_calls" in message


def tools(url):
    client = openai.OpenAI(base_url=url, api_key=KEY)

    def chat():
        body = opening()
        while goes_on(body, client.post("/chat/completions", body=body, cast_to=object)):
            pass

    return chat


def many(url, count):
    client = openai.AsyncOpenAI(base_url=url, api_key=KEY, http_client=openai.DefaultAioHttpClient())

    async def chat():
        body = opening()
        while goes_on(body, await client.post("/chat/completions", body=body, cast_to=object)):
            pass

    return [chat] * count


def streamed():
    body = {"model": MODEL, "messages": opening()["messages"], "stream": True}
    return {"body": body, "cast_to": object, "stream": True}


def text_in(chunk):
    return "".join(choice["delta"].get("content", "") for choice in chunk["choices"])


def stream(url, hear):
    client = openai.OpenAI(base_url=url, api_key=KEY)

    def reply():
        for chunk in client.post("/chat/completions", **streamed(), stream_cls=openai.Stream[object]):
            hear(text_in(chunk))

    return reply


def a_stream(url, hear):
    client = openai.AsyncOpenAI(base_url=url, api_key=KEY, http_client=openai.DefaultAioHttpClient())

    async def reply():
        async for chunk in await client.post("/chat/completions", **streamed(), stream_cls=openai.AsyncStream[object]):
            hear(text_in(chunk))

    return reply
