"""A model's reasoning is never text. It rides beside its message, and goes back only to whoever produced it."""

import json
import re
from collections.abc import Iterable
from functools import lru_cache
from hashlib import blake2b

from tertulia.messages import Json, Message, calls_in, origin_of, parts_of, spelled_out

FIELDS = (
    "think",  # what stood between <think> tags
    "thinking_parts",  # the parts of a content list that were no text
    "reasoning_content",  # DeepSeek, llama.cpp, vLLM
    "reasoning",  # Groq, Cerebras, Ollama, OpenRouter
    "reasoning_details",  # OpenRouter
    "extra_content",  # Gemini's signature, which may be on a call too
    "blocks",  # the whole reply in the form of Claude's, Bedrock's or the Responses API, where order matters
)
"""The fields of a response's message that hold reasoning."""

_OPEN, _CLOSE = "<think>", "</think>"
_SENTENCE_ENDS = tuple(".!?。！？")
_FENCE = re.compile(r"^[ \t]*```", re.MULTILINE)
_TAG = re.compile(r"</?think>")


class ThinkTags:
    """Parts text, as it arrives, into what is said and what is thought.

    A tag that begins a line outside a code fence opens or closes a thought, and a first closing tag may also end a
    sentence. Anywhere else a tag is being talked about.
    """

    def __init__(self) -> None:
        self.said: list[str] = []
        self.thought: list[str] = []
        self.retracted = False  # what was given out as said has turned out to be a thought
        self._held = ""  # may be the start of a tag
        self._is_thinking = self._has_closed = self._skips_space = False

    def add(self, piece: str) -> str:
        """Take the next piece, and give the text that is now known to be said."""
        if "<" not in piece and not self._held:
            if self._is_thinking or self._skips_space or not piece:
                return self._take(piece)
            self.said.append(piece)
            return piece
        text, shown, start = self._held + piece, "", 0
        for tag in _TAG.finditer(text):
            shown += self._take(text[start : tag.start()])
            start = tag.end()
            if not self._switches(tag[0]):
                shown += self._take(tag[0])
            elif not self.said:
                shown = ""
        before, bracket, after = text[start:].rpartition("<")
        may_be_tag = bracket and any(tag.startswith(bracket + after) for tag in (_OPEN, _CLOSE))
        self._held = bracket + after if may_be_tag else ""
        return shown + self._take(before if may_be_tag else text[start:])

    def finish(self, has_stopped: bool) -> str:
        """Give what was held back. `has_stopped` says that the model ended its reply itself, and with no call."""
        held, self._held = self._held, ""
        shown = self._take(held)
        thought = "".join(self.thought)
        # Kimi at times opens a tag before its answer and never closes it. Code in there must still not run.
        if has_stopped and self._is_thinking and not self._has_closed and "```" not in thought:
            self.said, self.thought, self._is_thinking = [*self.said, _OPEN + thought], [], False
            return self.said[-1]
        return shown

    def _take(self, text: str) -> str:
        if self._is_thinking:
            self.thought.append(text)
            return ""
        if self._skips_space:
            text = text.lstrip()
            self._skips_space = not text
        if text:
            self.said.append(text)
        return text

    def _switches(self, tag: str) -> bool:
        """Open or close a thought, if that is what this tag does."""
        if self._is_thinking:
            if tag == _CLOSE:
                self._is_thinking, self._has_closed, self._skips_space = False, True, True
            return tag == _CLOSE
        said = "".join(self.said)
        line = said.rpartition("\n")[2]
        ends_a_sentence = tag == _CLOSE and line.endswith(_SENTENCE_ENDS) and _OPEN not in said
        is_in_a_fence = len(_FENCE.findall(said)) % 2
        if (line.strip() and not ends_a_sentence) or is_in_a_fence or (tag == _CLOSE and self._has_closed):
            return False
        if tag == _CLOSE:  # the chat template wrote the opening tag, as DeepSeek R1's does
            self.thought, self.said, self.retracted = self.said, [], bool(said)
        elif not said.strip():
            self.said.clear()
        self._is_thinking, self._has_closed, self._skips_space = tag == _OPEN, self._has_closed or tag == _CLOSE, True
        return True


def set_apart(message: Json, finish_reason: str | None) -> Json:
    """A response's message whose content holds no reasoning."""
    content = message.get("content")
    if isinstance(content, list):
        message = _without_thinking_parts(message, content)
        content = message["content"]
    if not isinstance(content, str) or "think>" not in content or "think" in message:
        return message
    tags = ThinkTags()
    tags.add(content)
    tags.finish(finish_reason == "stop" and not calls_in(message))
    said = "".join(tags.said)
    return message if said == content else {**message, "content": said, "think": "".join(tags.thought)}


def is_thinking_part(part: Json) -> bool:
    return any(word in str(part.get("type")) for word in ("thinking", "reasoning"))


def _without_thinking_parts(message: Json, parts: list[Json]) -> Json:
    thinking = [part for part in parts if is_thinking_part(part)]
    rest = [part for part in parts if not is_thinking_part(part)]
    has_image = any("image_url" in part for part in rest)
    content = rest if has_image else "".join(part.get("text") or "" for part in rest)
    return {**message, "content": content, **({"thinking_parts": thinking} if thinking else {})}


def is_in(message: Json) -> bool:
    return any(map(message.get, FIELDS)) or any("extra_content" in call for call in message.get("tool_calls") or ())


@lru_cache(maxsize=256)
def model_id(model: str, url: str) -> str:
    """Tells models apart in stored data, which holds no server's address."""
    return f"{model}@{blake2b(url.encode(), digest_size=4).hexdigest()}"


def record(answered: Json, kept: Json, agent: str, source: Json) -> Json:
    """What `Origin.reasoning` holds for a reply.

    Args:
        answered: The response's message.
        kept: The same message as a history keeps it.
        agent: Who asked.
        source: The model that answered and, where its reasoning is bound to that, a digest of what it had read.
    """
    fields = {name: answered[name] for name in FIELDS if answered.get(name)}
    signatures = [call.get("extra_content") for call in answered.get("tool_calls") or ()]
    return {"agent": agent, **source, "reply": _digest(kept), "fields": fields, "calls": signatures}


def _digest(message: Json) -> str:
    return blake2b(spelled_out(message).strip().encode(errors="replace"), digest_size=8).hexdigest()


class Prefix:
    """A running digest of what a model reads. Claude refuses thinking once anything before it has changed."""

    def __init__(self, request: Json) -> None:
        tools = json.dumps(request.get("tools") or request.get("functions"), sort_keys=True, default=str)
        self._hash = blake2b(tools.encode(), digest_size=8)

    def add(self, message: Json, has_reasoning: bool) -> None:
        self._hash.update(f"\0{message['role']} {has_reasoning} {spelled_out(message)}".encode(errors="replace"))

    def digest(self) -> str:
        return self._hash.hexdigest()


def restored(messages: list[Json], agent: str | None, model: str, prefix: Prefix | None) -> list[Json]:
    """The messages, each with the reasoning that this agent and model put into it, if that still applies."""
    if prefix is None and Message not in map(type, messages):  # `wire` leaves an origin only where it has reasoning
        return messages
    sent = []
    for message in messages:
        kept = None if type(message) is dict else origin_of(message).reasoning
        if kept and not _applies(kept, message, agent, model, prefix):
            kept = None
        if prefix:
            prefix.add(message, kept is not None)
        sent.append(_with_reasoning(message, kept) if kept else message)
    return sent


def _applies(kept: Json, message: Json, agent: str | None, model: str, prefix: Prefix | None) -> bool:
    is_own = (kept["agent"], kept.get("model")) == (agent, model)
    is_in_place = prefix is None or kept.get("prefix") == prefix.digest()
    # Reasoning would bring back what a hook has taken out of the message.
    return is_own and is_in_place and kept["reply"] == _digest(message)


def _with_reasoning(message: Json, kept: Json) -> Json:
    message = {**message, **kept["fields"]}
    if thought := message.pop("think", None):
        message["content"] = f"{_OPEN}{thought}{_CLOSE}\n\n{message.get('content') or ''}"
    if parts := message.pop("thinking_parts", None):
        message["content"] = [*parts, *parts_of(message.get("content") or "")]
    if any(kept["calls"]):
        signed = zip(message.get("tool_calls", ()), kept["calls"], strict=False)
        message["tool_calls"] = [{**call, "extra_content": extra} if extra else call for call, extra in signed]
    return message


def stripped(message: Json) -> Json:
    """A message without any field that holds reasoning."""
    plain = {key: value for key, value in message.items() if key not in FIELDS}
    if calls := plain.get("tool_calls"):
        plain["tool_calls"] = [{key: value for key, value in call.items() if key != "extra_content"} for call in calls]
    return plain


def forget(messages: Iterable[Json], agent: str) -> None:
    """Drop reasoning that the server has found invalid, so that the next request need not fail first."""
    for origin in map(origin_of, messages):
        if origin.reasoning and origin.reasoning["agent"] == agent:
            origin.reasoning = None
