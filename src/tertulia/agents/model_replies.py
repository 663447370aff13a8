"""The reply that a model writes."""

from typing import Any

from tertulia import _bridge, events
from tertulia.agents.base import BaseAgent, messages_to_answer
from tertulia.agents.chat import is_team_user
from tertulia.agents.protocol import Agent
from tertulia.agents.scope import Instruction, MaybeReply, Reply, reply_context
from tertulia.messages import Json, Message, Origin, origin_of, text_of
from tertulia.models import reply as model
from tertulia.models.requester import Requester
from tertulia.models.settings import instantiate
from tertulia.models.wrapper import OpenAIWrapper

PLAIN_TEXT = {"tools": None, "functions": None, "response_format": None}
"""Settings for a request of our own making, which has no use for the agent's tools or reply format."""


class ModelMixin(BaseAgent):
    def generate_oai_reply(
        self, messages: list[Json] | None = None, sender: Agent | None = None, config: OpenAIWrapper | None = None
    ) -> MaybeReply:
        """The reply function that sends the system message and the history to the model.

        Args:
            messages: The history. By default, the chat with `sender`.
            sender: Whom the reply is for.
            config: A client to ask instead of the agent's own.
        """
        return _bridge.run(self._reply_from_model(messages, sender, config))

    async def a_generate_oai_reply(
        self, messages: list[Json] | None = None, sender: Agent | None = None, config: OpenAIWrapper | None = None
    ) -> MaybeReply:
        """The async form of `generate_oai_reply`."""
        return await _bridge.a_run(self._reply_from_model(messages, sender, config))

    async def _reply_from_model(
        self, messages: list[Json] | None, sender: Agent | None, config: OpenAIWrapper | None
    ) -> MaybeReply:
        client = self.client if config is None else config
        if client is None or is_team_user(self):
            return False, None
        context = reply_context(self)
        instruction = context.instruction or Instruction()
        messages, system = instruction.shown(messages_to_answer(self, messages, sender)), self._system_messages(sender)
        if instruction.text:
            system = [{"role": "system", "content": f"{text_of(system[0])}\n\n{instruction.text}".strip()}]
        request = {"messages": [*system, *messages], **cache_setting(self)}
        if instruction.tools:
            request["tools"] = [*((self.llm_config or {}).get("tools") or ()), *instruction.tools]
        if "context" in set().union(*messages):
            request["messages"] = [filled_in(self, message) for message in request["messages"]]
            request |= {"context": messages[-1].get("context"), "allow_format_str_template": False}
        caller = Requester(
            self.name,
            visible=instruction.visible,
            history=messages,
            on_withdrawn=instruction.restart,
        )
        reply = await client.reply(request, caller)
        if reply.ending == "cut_off":
            events.emit(
                events.Notice(f"{self.name}'s reply was cut off at the token limit. Raise max_tokens for more.")
            )
        _note(reply, context.origin)
        said = _as_said(reply)
        return said is not None, said

    def _system_messages(self, sender: Agent | None) -> list[Json]:
        """What a request for a reply to `sender` begins with."""
        return self._oai_system_message


async def ask_model(
    agent: Any,
    purpose: str,
    messages: list[Json],
    client: Any = None,
    optional: Json | None = None,
    origin: Origin | None = None,
) -> str:
    """The text that answers a request of our own making, such as a summary, from the agent's model or `client`.

    `optional` holds settings that are left out where the server refuses them. A refusal gives no text, unless
    there is an `origin` on which to note how the reply ended.
    """
    request = {"messages": messages, **PLAIN_TEXT, **cache_setting(agent)}
    reply: model.Reply = await (client or agent.client).reply(request, Requester(agent.name, purpose, optional or {}))
    if reply.ending != "finished":
        how = (
            "was refused" if reply.ending == "refused" else "was cut off at the token limit. Raise max_tokens for more"
        )
        events.emit(events.Notice(f"The {purpose} that {agent.name} asked its model for {how}."))
    if origin is not None:
        _note(reply, origin)
    return "" if reply.ending == "refused" and origin is None else reply.text


def cache_setting(agent: BaseAgent) -> Json:
    cache = agent.client_cache
    return {} if cache is None else {"cache": cache}


def filled_in(agent: BaseAgent, message: Json) -> Json:
    """A template is filled in from its own context only, so braces in other messages stay as they are."""
    formats = agent.llm_config and agent.llm_config.get("allow_format_str_template")
    content = instantiate(message.get("content"), message.get("context"), formats)
    return Message.of({**message, "content": content}, origin_of(message))


def _note(reply: model.Reply, origin: Origin) -> Origin:
    """Put beside a message what its text cannot tell."""
    origin.source, origin.reasoning = "model", reply.reasoning
    origin.cut_off, origin.refused = reply.ending == "cut_off", reply.ending == "refused"
    return origin


def _as_said(reply: model.Reply) -> Reply:
    """Text, or the whole message when it has calls. That has its own origin, for a program that keeps the history."""
    if reply.calls:
        return Message.of(reply.message, _note(reply, Origin()))
    content: str | list[Json] | None = reply.message["content"]
    return {"content": content} if isinstance(content, list) else content
