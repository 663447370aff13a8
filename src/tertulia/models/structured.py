"""Replies in the shape of a pydantic model."""

import re
from functools import lru_cache
from typing import Any

from tertulia.errors import ModelError
from tertulia.messages import Json, calls_in
from tertulia.models.reply import ending_of

_FENCED = re.compile(r"^[ \t]*```(?:json)?\s*(.*?)```[ \t]*\r?$", re.IGNORECASE | re.DOTALL | re.MULTILINE)


@lru_cache(maxsize=256)
def response_format(model: Any) -> Json:
    from openai import pydantic_function_tool

    # The SDK knows the subset of JSON Schema that strict mode takes.
    tool = pydantic_function_tool(model)["function"]
    return {"type": "json_schema", "json_schema": {"name": tool["name"], "strict": True, "schema": tool["parameters"]}}


def bare_json(text: str) -> str:
    """The JSON alone, where a model that was not held to a format put it in a code fence."""
    fenced = [] if text.lstrip().startswith(("{", "[")) else _FENCED.findall(text)
    return str(fenced[0]).strip() if len(fenced) == 1 else text


def unfenced(response: Json) -> Json:
    """The response with `bare_json` as each choice's content."""

    def bare(choice: Json) -> Json:
        text = choice.get("message", {}).get("content")
        if not isinstance(text, str):
            return choice
        return {**choice, "message": {**choice["message"], "content": bare_json(text)}}

    return {**response, "choices": [bare(choice) for choice in response["choices"]]}


def checked(response: Json, model: Any) -> Json:
    """The response, if its text fits the model. A model with a `format()` method words the reply itself."""
    from pydantic import ValidationError

    choices = []
    for choice in response["choices"]:
        message = choice["message"]
        if not calls_in(message) and ending_of(choice) != "refused":
            try:
                parsed = model.model_validate_json(message.get("content") or "")
            except ValidationError as error:
                first = error.errors()[0]
                problem = f"{'.'.join(map(str, first['loc']))} {first['msg']}".strip()
                fix = "Raise max_tokens" if choice.get("finish_reason") == "length" else "Use a server that enforces it"
                raise ModelError(
                    f"The reply does not fit response_format {model.__name__}: {problem}. {fix}."
                ) from None
            if callable(getattr(parsed, "format", None)):
                message = {**message, "content": parsed.format()}
        choices.append({**choice, "message": message})
    return {**response, "choices": choices}
