"""An OpenAI request, turned into a job for the engine."""

import json
import re
from dataclasses import dataclass
from typing import Any

from tertulia.errors import ModelError
from tertulia.models.local import grammar, turns
from tertulia.models.local.traits import END_OF_TEXT, Traits

MAX_TOKENS = 1024
PENALTIES = ("presence_penalty", "frequency_penalty")


@dataclass
class Job:
    messages: list[dict[str, str]]
    options: dict[str, Any]
    speakers: list[str]
    """Names that a reply must not open with as a label."""
    calls_as: str | None
    """Where the reply's calls go: `tool_calls`, `function_call`, or nowhere when none is allowed."""
    is_json: bool


def translate(request: dict[str, Any], traits: Traits) -> Job:
    messages = request.get("messages")
    if not messages:
        raise ModelError("The request has no messages. Give at least one.")
    functions, forced = _functions(request)
    schema = _schema(request)
    named = len({message.get("name") for message in messages if message["role"] == "user"}) > 1
    speakers = list(dict.fromkeys(m["name"] for m in messages if named and m.get("name")))

    said = turns.history(messages, named=named, knows_tools=traits.knows_tools)
    if messages[-1]["role"] in turns.RESULTS and not (traits.knows_tools or forced):
        functions = []  # Left the choice, such a model repeats its call for ever.
        if schema is None:
            said.append(("user", "Answer in words, using this result."))
    elif traits.small and named and said[-1][0] == "user" and messages[-1].get("name") and not (functions or schema):
        said.append(("user", "What do you say to that?"))  # Or it takes the speeches for a text to copy-edit.
    if functions:
        opening = next((index for index, (role, _) in enumerate(said) if role != "system"), len(said))
        said[opening:opening] = turns.offer(functions) if traits.knows_tools else turns.lesson(functions)
    if schema is not None and not _is_listed_choice(schema, said):
        said.append(("user", f"Answer in JSON with this schema: {json.dumps(schema, ensure_ascii=False)}"))

    # Arguments and JSON want care, and must be free to copy from the prompt.
    options = _sampling(request, exact=bool(functions) or schema is not None, small=traits.small)
    calls_as = None if not functions else "tool_calls" if request.get("tools") else "function_call"
    many = calls_as == "tool_calls" and forced != "one" and request.get("parallel_tool_calls", traits.knows_tools)
    if rules := grammar.for_reply(functions, schema, traits, forced=bool(forced), many=many):
        options |= {"grammar": rules, "grammar_type": "lark"}
    # A finished grammar can force an end token that the engine does not take for one.
    stops = sorted(END_OF_TEXT & traits.tokens)
    if schema is None and not forced:
        stop = request.get("stop") or []
        stops += filter(None, [stop] if isinstance(stop, str) else stop)
        stops += [f"\n{turns.LABEL.format(name=name)}" for name in speakers]  # Somebody else's lines.
    options["stop_seqs"] = stops or None
    prompt = [{"role": role, "content": _defuse(text, traits.control)} for role, text in turns.alternate(said)]
    return Job(prompt, options, speakers, calls_as, schema is not None)


def _defuse(text: str, control: re.Pattern[str]) -> str:
    """Split control tokens, so that a message cannot end its turn and forge another."""
    return control.sub(lambda token: f"{token[0][0]} {token[0][1:]}", text.encode(errors="replace").decode())


def _functions(request: dict[str, Any]) -> tuple[list[dict[str, Any]], str | None]:
    """The functions on offer, and whether a call is forced: to "any" of them, or to just "one"."""
    functions = [tool["function"] for tool in request.get("tools") or []] + list(request.get("functions") or [])
    choice = request.get("tool_choice") or request.get("function_call")
    if isinstance(choice, dict):
        name = choice.get("function", choice).get("name")
        if named := [function for function in functions if function["name"] == name]:
            return named, "one"
        raise ModelError(f"The request forces a call to {name!r}, which it does not offer. Add it to tools.")
    return [] if choice == "none" else functions, "any" if functions and choice == "required" else None


def _schema(request: dict[str, Any]) -> dict[str, Any] | None:
    wanted = request.get("response_format") or {}
    if wanted.get("type") not in ("json_object", "json_schema"):
        return None
    schema: dict[str, Any] = wanted.get("json_schema", {}).get("schema") or {"type": "object"}
    if "properties" in schema:  # Otherwise {} would do.
        return {"type": "object", "required": list(schema["properties"]), **schema}
    return schema


def _is_listed_choice(schema: dict[str, Any], said: list[turns.Turn]) -> bool:
    """Whether a schema only picks among options that the prompt names, as speaker selection does."""
    fields = list(schema.get("properties", {}).values())
    options = fields[0].get("enum") if len(fields) == 1 and isinstance(fields[0], dict) else None
    return bool(options) and all(any(str(option) in text for _, text in said) for option in options or [])


def _sampling(request: dict[str, Any], *, exact: bool, small: bool) -> dict[str, Any]:
    options = {"max_tokens": MAX_TOKENS, "temperature": 0.3 if exact else 0.7, "top_p": 0.9, "top_k": 40}
    if small and not exact and all(request.get(key) is None for key in PENALTIES):
        options["repetition_penalty"] = 1.1  # A penalty on repeated phrases (DRY) altered dates that it quoted.
    given = {**request, "max_tokens": request.get("max_completion_tokens") or request.get("max_tokens")}
    keys = ("max_tokens", "temperature", "top_p", *PENALTIES)
    return options | {key: given[key] for key in keys if given.get(key) is not None}
