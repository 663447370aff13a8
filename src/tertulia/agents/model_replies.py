"""The reply that a model writes."""

import json
from typing import Any

from tertulia.agents import replies
from tertulia.agents.protocol import Agent
from tertulia.agents.state import AgentState
from tertulia.messages import Json, calls_in, safe_name, text_of
from tertulia.models.entry import Call
from tertulia.models.settings import instantiate
from tertulia.models.wrapper import OpenAIWrapper

PLAIN_TEXT = {"tools": None, "functions": None, "response_format": None}
"""Settings for a request of our own making, which has no use for the agent's tools or reply format."""


async def generate_oai_reply(
    self: AgentState,
    messages: list[Json] | None = None,
    sender: Agent | None = None,
    config: OpenAIWrapper | None = None,
) -> replies.Verdict:
    """Send the system message and the history to the model, or to the client given as `config`."""
    client = self.client if config is None else config
    if client is None or replies.has_the_floor_back(self):
        return False, None
    messages = replies.history(self, messages, sender)
    turn, system = replies.turn_of(self), self._oai_system_message
    if turn.brief and turn.brief.instruction:
        system = [{"role": "system", "content": f"{text_of(system[0])}\n\n{turn.brief.instruction}".strip()}]
    request = {"messages": [*system, *messages], **cache_setting(self)}
    if any("context" in message for message in messages):
        request["messages"] = [filled_in(self, message) for message in request["messages"]]
        request |= {"context": messages[-1].get("context"), "allow_format_str_template": False}
    call = Call(self.name, visible=turn.brief.visible if turn.brief else str, history=messages)
    reply = _as_reply(await client.reply(request, call), len(messages))
    turn.source = "model"
    return reply is not None, reply


async def ask_aside(
    agent: Any, purpose: str, messages: list[Json], client: Any = None, wishes: Json | None = None
) -> str:
    """The text that answers a request of our own making, such as a summary, from the agent's model or `client`."""
    request = {"messages": messages, **PLAIN_TEXT, **cache_setting(agent)}
    return text_of(await (client or agent.client).reply(request, Call(agent.name, purpose, wishes or {})))


def cache_setting(agent: AgentState) -> Json:
    cache = agent.client_cache
    return {} if cache is None else {"cache": cache}


def filled_in(agent: AgentState, message: Json) -> Json:
    """A template is filled in from its own context only, so braces in other messages stay as they are."""
    formats = agent.llm_config and agent.llm_config.get("allow_format_str_template")
    return {**message, "content": instantiate(message.get("content"), message.get("context"), formats)}


def _as_reply(message: Json, position: int) -> replies.Reply:
    """Text, or the whole message when it has calls."""
    reply: Json = {"content": message.get("content"), "role": "assistant"}
    if call := message.get("function_call"):
        reply["function_call"] = _named_safely(call)
    if calls := message.get("tool_calls"):
        reply["tool_calls"] = [
            {
                **call,
                "type": call.get("type") or "function",
                "id": call.get("id") or f"call_{position}_{i}",
                "function": _named_safely(call.get("function") or {}),
            }
            for i, call in enumerate(calls)
        ]
    if calls_in(reply):
        return reply
    content = reply["content"] if reply["content"] is not None else message.get("refusal")
    return {"content": content} if isinstance(content, list) else content


def _named_safely(call: Json) -> Json:
    name, arguments = safe_name(call.get("name") or "unnamed"), call.get("arguments") or "{}"
    return {**call, "name": name, "arguments": arguments if isinstance(arguments, str) else json.dumps(arguments)}
