"""Rewrites of a request's messages, for servers that refuse or mishandle the usual form."""

from itertools import pairwise
from operator import itemgetter

from tertulia.messages import Json, calls_in, parts_of, spelled_out, text_of
from tertulia.models import reasoning

GO_ON = "Go on."
_role_of = itemgetter("role")


def _joined(first: str | list[Json], second: str | list[Json], gap: str) -> str | list[Json]:
    if isinstance(first, str) and isinstance(second, str):
        return gap.join(filter(None, (first, second)))
    return [*parts_of(first), *parts_of(second)]


def _labelled(message: Json) -> Json:
    if message["role"] != "user" or "name" not in message:  # labels on its own turns would teach a model to write them
        return message
    label, content = f"{message['name']}:", message["content"]
    if type(content) is str:
        return message if content.startswith(label) else {**message, "content": f"{label} {content}"}
    return message if text_of(message).startswith(label) else {**message, "content": _joined(label, content, " ")}


def as_servers_need(messages: list[Json], reads_names: bool) -> list[Json]:
    """The rewrites that no server asks for, since it would accept the messages and then mishandle them."""
    roles = list(map(_role_of, messages))
    if roles[-1] == "assistant" or ("assistant", "assistant") in pairwise(roles):
        messages = _with_own_turns_answered(messages, roles)
    return messages if reads_names or roles.count("user") < 2 else _with_speakers_named(messages)


def _with_speakers_named(messages: list[Json]) -> list[Json]:
    """Where several others speak, each of their turns begins with the name, since most servers discard `name`."""
    speakers = {message["name"] for message in messages if message["role"] == "user" and "name" in message}
    return [_labelled(message) for message in messages] if len(speakers) > 1 else messages


def without_name_fields(messages: list[Json]) -> list[Json]:
    """Names in the text alone."""
    return [
        message if message["role"] == "function" else {k: v for k, v in _labelled(message).items() if k != "name"}
        for message in messages
    ]


def _with_own_turns_answered(messages: list[Json], roles: list[str]) -> list[Json]:
    """No request ends on the model's own turn, which llama.cpp would continue and Claude refuses.

    The line that ended one request stands in the next too, so what the model has read stays as it was.
    """
    answered = []
    for message, next_role in zip(messages, [*roles[1:], "assistant"], strict=True):
        answered.append(message)
        if message["role"] == next_role == "assistant" and not message.get("prefix"):  # which asks to be continued
            answered.append({"role": "user", "content": GO_ON})
    return answered


def alternating(messages: list[Json], has_tools: bool, model: str) -> list[Json]:
    """One system message at most, then the user and the model by turns. With no tools on offer, calls become text."""
    takes_text_after_results = "claude" in model
    turns: list[Json] = []
    for message in without_name_fields(messages):
        role = message["role"]
        if not has_tools and (role in ("tool", "function") or calls_in(message)):
            message = {"role": "assistant" if calls_in(message) else "user", "content": spelled_out(message)}
        elif role == "system" and turns and turns[-1]["role"] != "system":
            message = {**message, "role": "user"}
        role, before = message["role"], turns[-1]["role"] if turns else "system"
        if role == before and turns and role not in ("tool", "function"):
            content = _joined(turns.pop().get("content") or "", message.get("content") or "", "\n\n")
            message = {**reasoning.stripped(message), "content": content}
        elif role == "assistant" and before == "system":
            turns.append({"role": "user", "content": "Begin."})
        elif role == "user" and before in ("tool", "function") and not takes_text_after_results:
            turns.append({"role": "assistant", "content": "Noted."})
        turns.append(message)
    if not turns or turns[-1]["role"] in ("assistant", "system"):
        turns.append({"role": "user", "content": GO_ON})
    return turns
