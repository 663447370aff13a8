"""Messages are OpenAI-style dicts. Stored ones also know where they came from."""

import re
import unicodedata
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Literal

Json = dict[str, Any]
Source = Literal["opening", "model", "person", "tool", "code", "program"]

TERMINATE = "TERMINATE"
_CLOSING = re.compile(
    r"(?:\A|\n|[.!?。！？][\"'”’)*_]*\s|[。！？])[\s*_`\"']*?(?P<word>[*_`\"']*TERMINATE[*_`\"'.!]*)\Z"
)


@dataclass(slots=True, eq=False)
class Origin:
    """What every agent's copy of one message shares."""

    source: Source = "program"
    code_ran: bool = False
    announced: bool = False  # `MessageSent` has been emitted
    cut_off: bool = False  # the model reached its token limit
    refused: bool = False  # the content is a model's refusal
    reasoning: Json | None = None  # goes back only to the agent and model that made it
    outcomes: list[str] | None = None  # what is known of each of its calls, while no result message follows it
    read_as: Json = field(default_factory=dict)  # by agent's name: the fields that its last-message hooks rewrote

    def __deepcopy__(self, memo: object) -> "Origin":
        return self  # a copy of a message is still that message, and its code runs once


class Message(dict[str, Any]):
    """A dict that equals and serialises like any other, with its `Origin` on the side."""

    __slots__ = ("origin",)
    origin: Origin

    @classmethod
    def of(cls, fields: Mapping[str, Any], origin: Origin) -> "Message":
        message = cls(fields)
        message.origin = origin
        return message


class Fields(dict[str, Any]):
    """A dict whose keys can be read and set as attributes."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value

    @staticmethod
    def around(value: Any) -> Any:
        """A copy in which every dict is one of these."""
        if isinstance(value, dict):
            return Fields({key: Fields.around(item) for key, item in value.items()})
        return [Fields.around(item) for item in value] if isinstance(value, list) else value


def origin_of(message: object) -> Origin:
    return getattr(message, "origin", None) or Origin()


def as_dict(message: Any) -> Json:
    if isinstance(message, dict):
        return message
    return {"content": message} if isinstance(message, str) else dict(message)


def plain(value: Any) -> Any:
    """A deep copy made of ordinary dicts and lists."""
    if isinstance(value, dict):
        return {key: item if type(item) is str else plain(item) for key, item in value.items()}
    return [plain(item) for item in value] if isinstance(value, list) else value


def copied(messages: list[Json]) -> list[Json]:
    """For users' code, which may change them in place."""
    return [Message.of(plain(message), origin_of(message)) for message in messages]


def content_str(content: Any) -> str:
    """The text of a message's content; an image reads `<image>`."""
    if content is None or isinstance(content, str):
        return content or ""
    if not isinstance(content, list):
        raise TypeError(f"Content must be a string, a list of parts or None, not {type(content).__name__}.")
    return "".join(map(_part_text, content))


def _part_text(part: Any) -> str:
    if not isinstance(part, dict):
        raise TypeError(f"Each part of a content list must be a dict, not {type(part).__name__}.")
    if part.get("type") not in ("text", "image_url"):
        raise ValueError(f"A content part's type must be 'text' or 'image_url', not {part.get('type')!r}.")
    return str(part["text"]) if part["type"] == "text" else "<image>"


def parts_of(content: str | list[Json]) -> list[Json]:
    """Content as a list of parts."""
    if isinstance(content, str):
        return [{"type": "text", "text": content}] if content else []
    return content


def text_of(message: Mapping[str, Any]) -> str:
    """A message's text, whatever its content is. A template that is a function has none yet."""
    content = message.get("content")
    if type(content) is str:
        return content
    if isinstance(content, list):
        return "".join(part.get("text", "<image>") if isinstance(part, dict) else str(part) for part in content)
    return "" if content is None or callable(content) else str(content)


@lru_cache(maxsize=4096)
def safe_name(name: str) -> str:
    """A name within `[A-Za-z0-9_-]{1,64}`. Names with no Latin letters still differ from each other."""
    letters = "".join(char for char in unicodedata.normalize("NFKD", name) if not unicodedata.combining(char))
    safe = re.sub(r"[^\w-]", "_", letters, flags=re.ASCII)
    if letters.isascii() and 0 < len(safe) <= 64:
        return safe
    return f"{safe.strip('_')[:55]}_{zlib.crc32(name.encode(errors='replace')):08x}"


def calls_in(message: Mapping[str, Any]) -> list[Json]:
    """The `{name, arguments}` of each call in a message, in either style."""
    tool_calls = message.get("tool_calls")
    calls = [call.get("function") or {} for call in tool_calls] if tool_calls else []
    return [*calls, message["function_call"]] if message.get("function_call") else calls


def spelled_out(message: Mapping[str, Any]) -> str:
    """A message as text alone, its calls included."""
    if not (calls := calls_in(message)):
        return text_of(message)
    lines = [f"[calls {call.get('name')}({call.get('arguments') or ''})]" for call in calls]
    return "\n".join(filter(None, [text_of(message), *lines]))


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
    if messages and calls_in(messages[0]):
        return min(filter(None, turn_starts(messages)), default=len(messages))
    return min(1, len(messages))


def start_of_last(messages: list[Json], count: int) -> int:
    """Where the last `count` messages begin, or earlier rather than part a result from its call."""
    if count <= 0:
        return len(messages)
    return next((start for start in turn_starts(messages) if len(messages) - start >= count), 0)


def closes_with_terminate(text: str) -> bool:
    """Whether the last line or the last sentence is just TERMINATE."""
    return _closing(text.rstrip()) is not None


def without_terminate(text: str) -> str:
    text = text.strip()
    return text[: _closing(text)].rstrip()


def _closing(text: str) -> int | None:
    match = _CLOSING.search(text, max(0, len(text) - 60))
    return match.start("word") if match else None
