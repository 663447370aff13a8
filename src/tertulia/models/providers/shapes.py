"""Chat-completions requests in the plain shape that other APIs are translated from, and responses to translate to."""

import json
import re
import time
from collections import defaultdict, deque
from collections.abc import Callable
from itertools import chain, count

from tertulia.errors import ConfigError
from tertulia.messages import Json, calls_in, parts_of, plain, text_of
from tertulia.models import quirks, wire
from tertulia.tools import parse_arguments

OPENAI_ONLY = ("seed", "frequency_penalty", "presence_penalty", "user")
"""Settings that a config list may share, and that Claude and Bedrock lack."""


def prepared(request: Json, call_ids: str, signer: str = "") -> Json:
    """A copy of a request with tools in today's style, names in the text and one spelling for each setting."""
    request = in_tool_style(wire.without_empty_lists(plain(request)))
    messages = [{**m, "role": "system"} if m["role"] == "developer" else m for m in request["messages"]]
    request["messages"] = with_plain_calls(with_text_roles(messages), call_ids, signer)
    if isinstance(request.get("stop"), str):
        request["stop"] = [request["stop"]]
    if "max_completion_tokens" in request:
        request["max_tokens"] = request.pop("max_completion_tokens")
    return quirks.adapted(request, ["no_names"], ())[0]


def prepared_to_alternate(
    request: Json, settings: Json, call_ids: str = r"[A-Za-z0-9_-]{1,64}", signer: str = ""
) -> Json:
    """The same, for APIs that insist on turns that alternate."""
    request = with_tools_hidden(prepared(request, call_ids, signer), settings.get("hide_tools"))
    fixes = ["alternating", *(["no_system"] if settings.get("supports_system_prompts") is False else [])]
    return quirks.adapted(request, fixes, ())[0]


def in_tool_style(request: Json) -> Json:
    """`functions`, `function_call` and their results as tools, and a `prompt` as a message."""
    request = dict(request)
    if "prompt" in request:
        request["messages"] = [{"role": "user", "content": request.pop("prompt")}]
    if functions := request.pop("functions", None):
        request["tools"] = [*request.get("tools", ()), *({"type": "function", "function": f} for f in functions)]
    if choice := request.pop("function_call", None):
        request["tool_choice"] = choice if isinstance(choice, str) else {"type": "function", "function": choice}
    if any(message.get("function_call") or message["role"] == "function" for message in request["messages"]):
        request["messages"] = wire.valid_messages(_from_old_style(request["messages"]))
    return request


def _from_old_style(messages: list[Json]) -> list[Json]:
    converted, latest = [], None
    for index, message in enumerate(messages):
        if call := message.get("function_call"):
            latest = f"call{index:05}"
            calls = [*message.get("tool_calls", ()), {"id": latest, "type": "function", "function": call}]
            message = {"role": "assistant", "content": message.get("content"), "tool_calls": calls}
        elif message["role"] == "function":
            message = {"role": "tool", "tool_call_id": latest, "content": message["content"]}
        converted.append(message)
    return converted


def with_plain_calls(messages: list[Json], id_pattern: str, signer: str = "") -> list[Json]:
    """Calls with object arguments and ids that are unique and of the provider's form, whichever model made them.

    Of the signed reasoning that a call may carry, only the `signer`'s own is kept.
    """
    used: set[str] = set()
    renamed: dict[str, deque[str]] = defaultdict(deque)

    def plain_call(call: Json) -> Json:
        given = call.get("id") or ""
        options = chain([given], (f"id{number:07}" for number in count(len(used))))
        chosen = next(one for one in options if one not in used and re.fullmatch(id_pattern, one))
        used.add(chosen)
        renamed[given].append(chosen)
        function = {"name": call["function"]["name"], "arguments": _as_object(call["function"].get("arguments"))}
        own = (call.get("extra_content") or {}).get(signer)
        signed = {"extra_content": {signer: own}} if own else {}
        return {"id": chosen, "type": "function", "function": function, **signed}

    def with_plain_ids(message: Json) -> Json:
        if message.get("tool_calls"):
            return {**message, "tool_calls": [plain_call(call) for call in message["tool_calls"]]}
        if message["role"] == "tool":
            return {**message, "tool_call_id": renamed[message.get("tool_call_id") or ""].popleft()}
        return message

    return [with_plain_ids(message) for message in messages]


def _as_object(arguments: str | None) -> str:
    try:
        return json.dumps(parse_arguments(arguments), ensure_ascii=False)
    except ValueError:  # the result says what was wrong; one bad call must not spoil every later request
        return json.dumps({"invalid_json": arguments})


def with_text_roles(messages: list[Json]) -> list[Json]:
    """Only a user's turn may be a list of parts."""
    return [
        {**message, "content": text_of(message)}
        if message["role"] != "user" and isinstance(message.get("content"), list)
        else message
        for message in messages
    ]


def with_tools_hidden(request: Json, rule: str | None) -> Json:
    """Classic `hide_tools`: no tools are offered once the model has called any of them, or all."""
    if rule in (None, "never"):
        return request
    if rule not in ("if_any_run", "if_all_run"):
        raise ConfigError('hide_tools must be "never", "if_any_run" or "if_all_run".')
    offered = {tool.get("function", {}).get("name") for tool in request.get("tools", ())}
    called = {call.get("name") for message in request["messages"] for call in calls_in(message)}
    are_spent = offered & called if rule == "if_any_run" else offered <= called
    return wire.without_empty_lists({**request, "tools": None}) if are_spent else request


def with_json_by_instruction(request: Json) -> Json:
    """For APIs that constrain to a schema but have no plain JSON mode."""
    if request.get("response_format", {}).get("type") != "json_object":
        return request
    messages = list(request["messages"])
    system = messages.pop(0)["content"] if messages[0]["role"] == "system" else ""
    instruction = {"role": "system", "content": f"{system}\n\nReply with one JSON object only.".strip()}
    return {**request, "messages": [instruction, *messages]}


# For Claude and Bedrock, whose turns are lists of blocks


def as_block_turns(messages: list[Json], blocks_of: Callable[[Json], list[Json]]) -> tuple[list[Json], list[Json]]:
    """The system's blocks, and the turns. The results of calls make one turn of the user's."""
    system: list[Json] = []
    turns: list[Json] = []
    for message in messages:
        role = "user" if message["role"] == "tool" else message["role"]
        if role == "system":
            system += blocks_of(message)
        elif turns and turns[-1]["role"] == role:
            turns[-1]["content"] += blocks_of(message)
        else:
            turns.append({"role": role, "content": blocks_of(message)})
    return system, turns


def cache_points(system: list[Json], turns: list[Json]) -> list[list[Json]]:
    """The lists of blocks at whose ends the provider should cache the prompt.

    The system message's serves other chats, the last turn's serves the next request, and the one before it is where
    the previous request ended, however many blocks have come since.
    """
    last_of_the_user = [turn["content"] for turn in turns[-3:] if turn["role"] == "user"]
    return [blocks for blocks in (system, *last_of_the_user) if blocks]


def filled_parts(message: Json) -> list[Json]:
    """A message's content as parts, less blank text, which these APIs refuse."""
    return [part for part in parts_of(message.get("content") or "") if part.get("text", "x").strip()]


def with_calls_replaced(blocks: list[Json], calls: list[Json], is_call: Callable[[Json], bool]) -> list[Json]:
    """An earlier reply's blocks in their order, with the history's calls, whose ids and arguments are valid."""
    own = iter(calls)
    return [next(own, block) if is_call(block) else block for block in blocks]


def split_data_uri(uri: str) -> tuple[str, str]:
    """The media type and the base64."""
    head, _, data = uri.partition(",")
    return head.removeprefix("data:").partition(";")[0], data


# Responses


def call(id: str, name: str, arguments: object) -> Json:
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    return {"id": id, "type": "function", "function": {"name": name, "arguments": text}}


def message(text: str, calls: list[Json], **optional: object) -> Json:
    present = {key: value for key, value in {"tool_calls": calls, **optional}.items() if value}
    return {"role": "assistant", "content": text or (None if calls or "refusal" in present else ""), **present}


def usage(prompt: int, completion: int, **prompt_details: object) -> Json:
    counts = {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion}
    return {**counts, "prompt_tokens_details": prompt_details}


def completion(id: str | None, model: str | None, message: Json, ending: str | None, usage: Json | None) -> Json:
    """A `chat.completion`. `ending` may be in the provider's own words, and None means the usual end."""
    usual = "tool_calls" if "tool_calls" in message else "stop"
    choice = {"index": 0, "message": message, "finish_reason": ending or usual}
    head = {"id": id, "object": "chat.completion", "created": int(time.time()), "model": model}
    return {**head, "choices": [choice], "usage": usage}


def text_chunk(text: str) -> Json:
    return {"choices": [{"delta": {"content": text}}]}


def closing_chunk(whole: Json, is_text_sent: bool) -> Json:
    """The chunk with all of a completion that has not been streamed."""
    choice = whole["choices"][0]
    delta = dict(choice["message"])
    if is_text_sent and delta["content"]:
        del delta["content"]
    if calls := delta.get("tool_calls"):
        delta["tool_calls"] = [{"index": index, **one} for index, one in enumerate(calls)]
    return {**whole, "choices": [{"delta": delta, "finish_reason": choice["finish_reason"]}]}
