"""How a message is rewritten without touching the original."""

from collections.abc import Callable
from typing import Any

from tertulia.errors import ConfigError
from tertulia.messages import Json, Message, origin_of


def changed(message: Json, **fields: Any) -> Json:
    return Message.of({**message, **fields}, origin_of(message))


def contents_of(message: Json) -> list[Any]:
    """What `with_contents` would rewrite. A template is not text yet, and a tool message only repeats its results."""
    results = [result.get("content") for result in message.get("tool_responses") or ()]
    if "context" in message or (results and message.get("role") == "tool"):
        return results
    return [*results, message.get("content")]


def with_contents(message: Json, rewrite: Callable[[Any], Any]) -> Json:
    """The message with its content, and that of each result in it, rewritten. Calls stay whole."""
    content = message.get("content")
    if isinstance(content, str) and "tool_responses" not in message and "context" not in message:  # most messages
        text = rewrite(content)
        return message if text == content else changed(message, content=text)
    before = contents_of(message)
    after = [rewrite(content) if isinstance(content, str | list) else content for content in before]
    if after == before:
        return message
    results = [{**old, "content": new} for old, new in zip(message.get("tool_responses") or (), after, strict=False)]
    fields: Json = {"tool_responses": results} if results else {}
    if len(after) > len(results):
        fields["content"] = after[-1]
    elif message.get("role") == "tool":
        fields["content"] = "\n\n".join(map(str, after))
    return changed(message, **fields)


def is_chosen(message: Json, filter_dict: Json | None, exclude: bool) -> bool:
    """Whether a transform applies. A filter such as `{"role": ["system"]}` names the messages to skip, or to take."""
    if not filter_dict:
        return True
    wanted = {key: value if isinstance(value, list | tuple | set) else [value] for key, value in filter_dict.items()}
    return all(message.get(key) in list(values) for key, values in wanted.items()) != exclude


def checked(name: str, count: int | None, least: int) -> int | None:
    if count is not None and not (isinstance(count, int) and count >= least):
        raise ConfigError(f"{name} must be a whole number from {least} up, not {count!r}.")
    return count
