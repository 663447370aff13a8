"""The reply that a model writes."""

import json
import re

from tertulia.agents import replies
from tertulia.agents.protocol import Agent
from tertulia.agents.state import AgentState
from tertulia.messages import Json, text_of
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
        request |= _templates_filled(self, request["messages"])
    call = Call(self.name, visible=turn.brief.visible if turn.brief else str, history=messages)
    reply, turn.source = _as_reply(await client.reply(request, call), len(messages)), "model"
    return reply is not None, reply


def cache_setting(agent: AgentState) -> Json:
    cache = agent.client_cache
    return {} if cache is None else {"cache": cache}


def _templates_filled(agent: AgentState, messages: list[Json]) -> Json:
    """Each message is filled in from its own context only, so braces in the others stay as they are."""
    formats = agent.llm_config and agent.llm_config.get("allow_format_str_template")
    filled = [{**m, "content": instantiate(m.get("content"), m.get("context"), formats)} for m in messages]
    return {"messages": filled, "context": messages[-1].get("context"), "allow_format_str_template": False}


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
    if len(reply) > 2:
        return reply
    content = reply["content"] if reply["content"] is not None else message.get("refusal")
    return {"content": content} if isinstance(content, list) else content


def _named_safely(call: Json) -> Json:
    name = re.sub(r"[^A-Za-z0-9_-]", "_", call.get("name") or "unnamed")[:64]
    arguments = call.get("arguments") or "{}"
    return {**call, "name": name, "arguments": arguments if isinstance(arguments, str) else json.dumps(arguments)}
