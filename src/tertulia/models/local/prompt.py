"""An OpenAI request, turned into one for llama.cpp."""

import json

from tertulia.errors import ModelError
from tertulia.messages import Json
from tertulia.models.local import grammar, turns
from tertulia.models.turns import alternating

MAX_TOKENS = 1024
PENALTIES = ("presence_penalty", "frequency_penalty")


def translate(request: Json, *, knows_tools: bool, is_small: bool) -> Json:
    """Return the request for llama.cpp. If it has a `grammar`, any call comes back as text in `grammar`'s form.

    Args:
        request: A chat completion request.
        knows_tools: Whether the model's template presents tools, so that llama.cpp can do that and parse the calls.
        is_small: Whether the model has under a billion parameters.
    """
    if not request.get("messages"):
        raise ModelError("The request has no messages. Give at least one.")
    functions, forced = _functions(request)
    schema = _schema(request)
    messages = [turns.normalized(message) for message in request["messages"]]
    messages = [message for message in messages if message["content"] or message["role"] != "system"]
    body: Json = {"chat_template_kwargs": {"enable_thinking": False}}

    if not knows_tools:
        if messages and messages[-1]["role"] == "tool" and not forced:
            functions = []  # Left the choice, such a model repeats its call for ever.
            messages += [] if schema else [turns.user("Answer in words, using this result.")]
        messages = turns.calls_as_text(messages)
    if functions and knows_tools and not (forced or schema):
        body["tools"] = [{"type": "function", "function": function} for function in functions]
        body["parallel_tool_calls"] = bool(request.get("tools")) and request.get("parallel_tool_calls") is not False
    elif functions or schema:
        # llama.cpp's own rules let a model pad JSON with blank lines, and talk on before a forced call.
        body["grammar"] = grammar.for_reply(functions, schema, forced=forced)
        lesson = turns.lesson(functions, is_small=is_small) if functions else []
        messages = _with_instructions(messages, lesson, schema)
    elif is_small and speakers(request) and request["messages"][-1].get("name"):
        messages.append(turns.user("What do you say to that?"))  # Or it takes the speeches for a text to copy-edit.

    if forced or schema:
        body["reasoning_format"] = "none"  # Under a template that opens with <think>, all would count as thinking.
    else:
        stop = request.get("stop") or []
        others_lines = [f"\n{name}:" for name in speakers(request)]
        body["stop"] = [*filter(None, [stop] if isinstance(stop, str) else stop), *others_lines]
    body["messages"] = alternating(messages, has_tools=True, model="")  # Many templates insist on that.
    return body | _sampling(request, exact=bool(functions or schema), is_small=is_small)


def speakers(request: Json) -> list[str]:
    """The names of those who share the user's role, if there are several."""
    names = {message.get("name") for message in request["messages"] if message["role"] == "user"}
    return sorted(filter(None, names)) if len(names) > 1 else []


def _with_instructions(messages: list[Json], lesson: list[Json], schema: Json | None) -> list[Json]:
    opening = next((index for index, message in enumerate(messages) if message["role"] != "system"), len(messages))
    result = [*messages[:opening], *lesson, *messages[opening:]]
    if schema and not _is_listed_choice(schema, messages):
        result.append(turns.user(f"Answer in JSON with this schema: {json.dumps(schema, ensure_ascii=False)}"))
    return result


def _functions(request: Json) -> tuple[list[Json], bool]:
    """The functions on offer, and whether a call is forced."""
    functions = [tool["function"] for tool in request.get("tools") or []] + list(request.get("functions") or [])
    choice = request.get("tool_choice") or request.get("function_call")
    if isinstance(choice, dict):
        name = choice.get("function", choice).get("name")
        if named := [function for function in functions if function["name"] == name]:
            return named, True
        raise ModelError(f"The request forces a call to {name!r}, which it does not offer. Add it to tools.")
    return [] if choice == "none" else functions, bool(functions) and choice == "required"


def _schema(request: Json) -> Json | None:
    wanted = request.get("response_format") or {}
    if wanted.get("type") not in ("json_object", "json_schema"):
        return None
    schema: Json = wanted.get("json_schema", {}).get("schema") or {"type": "object"}
    if "properties" in schema:  # Otherwise {} would do.
        return {"type": "object", "required": list(schema["properties"]), **schema}
    return schema


def _is_listed_choice(schema: Json, messages: list[Json]) -> bool:
    """Whether a schema only picks among options that the prompt names, as speaker selection does."""
    fields = list(schema.get("properties", {}).values())
    if len(fields) != 1 or not isinstance(fields[0], dict) or not fields[0].get("enum"):
        return False
    text = "\n".join(message["content"] for message in messages)
    return all(str(option) in text for option in fields[0]["enum"])


def _sampling(request: Json, *, exact: bool, is_small: bool) -> Json:
    """Arguments and JSON are `exact`: they want care, and must be free to copy from the prompt."""
    options = {"temperature": 0.3 if exact else 0.7, "top_p": 0.9, "top_k": 40}
    if is_small and not exact and all(request.get(key) is None for key in PENALTIES):
        options["repeat_penalty"] = 1.1
    max_tokens = request.get("max_completion_tokens") or request.get("max_tokens") or MAX_TOKENS
    if not isinstance(max_tokens, int) or max_tokens < 1:
        raise ModelError(f"max_tokens must be a whole number above zero, not {max_tokens!r}.")
    given = {key: request[key] for key in ("temperature", "top_p", "seed", *PENALTIES) if request.get(key) is not None}
    return options | given | {"max_tokens": max_tokens}
