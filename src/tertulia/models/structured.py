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


def unfenced(response: Json) -> Json:
    """The response with bare JSON, where a model that was not held to a format put that in a code fence."""

    def bare(choice: Json) -> Json:
        text = choice.get("message", {}).get("content")
        is_prose = isinstance(text, str) and not text.lstrip().startswith(("{", "["))
        fenced = _FENCED.findall(text) if is_prose else []
        return (
            {**choice, "message": {**choice["message"], "content": fenced[0].strip()}} if len(fenced) == 1 else choice
        )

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
