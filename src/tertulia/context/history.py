"""Where a history may be cut, and how a message is rewritten without touching the original."""

from collections.abc import Callable, Iterator
from typing import Any

from tertulia.errors import ConfigError
from tertulia.messages import Json, Message, origin_of, plain


def turn_starts(messages: list[Json]) -> Iterator[int]:
    """Where each turn begins, newest first. A call, its results and whatever lies between them are one turn."""
    start = len(messages)
    for index in reversed(range(len(messages))):
        start = min(start, _call_answered_by(messages, index))
        if start == index:
            yield index


def _call_answered_by(messages: list[Json], index: int) -> int:
    """The place of the earliest call that this message answers; its own if it is no result."""
    message = messages[index]
    if not message.get("tool_responses") and message.get("role") not in ("tool", "function"):
        return index
    owed = {result.get("tool_call_id") for result in message.get("tool_responses") or [message]}
    found = max(index - 1, 0)  # a result whose call is lost does not open a history either
    for earlier in reversed(range(index)):
        made = {call.get("id") for call in messages[earlier].get("tool_calls") or ()}
        if messages[earlier].get("function_call"):
            made.add(None)
        if owed & made:
            found, owed = earlier, owed - made
            if not owed:
                break
    return found


def first_turn_end(messages: list[Json]) -> int:
    if messages and (messages[0].get("tool_calls") or messages[0].get("function_call")):
        return min(filter(None, turn_starts(messages)), default=len(messages))
    return min(1, len(messages))


def copied(messages: list[Json]) -> list[Json]:
    """For users' code, which may change them in place."""
    return [Message.of(plain(message), origin_of(message)) for message in messages]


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
