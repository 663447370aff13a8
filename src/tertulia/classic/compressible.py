"""`CompressibleAgent`: an assistant that shortens its stored history as the window fills."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Literal

from tertulia import _bridge, events
from tertulia.agents.base import BaseAgent, messages_to_answer
from tertulia.agents.chat import is_team_user
from tertulia.agents.human_input import HumanInputMode
from tertulia.agents.model_replies import ask_model
from tertulia.agents.presets import AssistantAgent
from tertulia.agents.scope import MaybeReply, reply_context
from tertulia.context import history, tokens
from tertulia.errors import ConfigError
from tertulia.messages import (
    Json,
    Message,
    Origin,
    calls_in,
    copied,
    first_turn_end,
    origin_of,
    spelled_out,
    start_of_last,
    text_of,
)
from tertulia.models.overflow import share_that_fits

__all__ = ["CompressibleAgent"]

Rewrite = Callable[[list[Json]], list[Json]]

_MODES = ("TERMINATE", "COMPRESS", "CUSTOMIZED")
_HEADING = "Summary of the conversation so far:\n"
_INSTRUCTION = """\
Condense the part of a conversation that you are given. Your notes will replace it, so keep all that is needed to \
carry on: requests, decisions, facts, figures, names, results, code still in use, and what is left to do. \
Say who said what where it matters. Write only the notes, in at most {words} words."""


class CompressibleAgent(AssistantAgent):
    """When its history passes `trigger_count`, it stops, has its model summarise, or calls a function of yours.

    Args:
        compress_config: True for the defaults, or a dict with any keys of `DEFAULT_COMPRESS_CONFIG`. With False it is
            a plain `AssistantAgent`, whose other arguments it takes.
    """

    DEFAULT_COMPRESS_CONFIG: Json = {
        "mode": "TERMINATE", "trigger_count": 0.7, "leave_last_n": 2, "broadcast": True, "verbose": False,
        "compress_function": None,
    }  # fmt: skip

    def __init__(
        self,
        name: str,
        system_message: str | list[Json] | None = AssistantAgent.DEFAULT_SYSTEM_MESSAGE,
        is_termination_msg: Callable[[Json], bool] | None = None,
        max_consecutive_auto_reply: int | None = None,
        human_input_mode: HumanInputMode = "NEVER",
        function_map: Mapping[str, Callable[..., Any]] | None = None,
        code_execution_config: Json | Literal[False] | None = False,
        llm_config: Mapping[str, Any] | Literal[False] | None = None,
        default_auto_reply: str | Json | None = "",
        compress_config: Json | bool | None = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            name, system_message, llm_config, is_termination_msg, max_consecutive_auto_reply, human_input_mode,
            function_map=function_map, code_execution_config=code_execution_config,
            default_auto_reply=default_auto_reply, **kwargs,
        )  # fmt: skip
        self.compress_config: Any = _checked(compress_config, self.DEFAULT_COMPRESS_CONFIG)
        if self.compress_config and self.client is None:
            raise ConfigError(f"{name} has no model, so no window to fill. Give it an llm_config.")
        self._add_before_the_model(CompressibleAgent.on_oai_token_limit, CompressibleAgent.a_on_oai_token_limit)

    def on_oai_token_limit(
        self, messages: list[Json] | None = None, sender: Any = None, config: Any = None
    ) -> MaybeReply:
        """The reply function that compresses or stops, just before the model is asked."""
        return _bridge.run(self.__keep_within_limit(messages, sender))

    async def a_on_oai_token_limit(
        self, messages: list[Json] | None = None, sender: Any = None, config: Any = None
    ) -> MaybeReply:
        """The async form of `on_oai_token_limit`."""
        return await _bridge.a_run(self.__keep_within_limit(messages, sender))

    async def __keep_within_limit(self, messages: list[Json] | None, sender: Any) -> MaybeReply:
        if not self.compress_config or self.client is None or is_team_user(self):
            return False, None
        messages, mode = messages_to_answer(self, messages, sender), self.compress_config["mode"]
        used, limit = self._tokens_in(messages), self._limit(self.client.entries[0].model)
        if used < limit:
            return False, None
        if mode == "TERMINATE":
            self._tell(f'stops at about {used:,} tokens, of {limit:,}. To go on, use the mode "COMPRESS".')
            reply_context(self).stop_reason = "terminated"
            return True, None
        rewrite = await (self._summarised(messages, limit) if mode == "COMPRESS" else self._customised(messages))
        if rewrite is None:
            return False, None
        shorter, stored = rewrite(messages), self._oai_messages.get(sender)
        self._tell(f"compressed its history from about {used:,} tokens to {self._tokens_in(shorter):,}.")
        # A hook hands over a view of the stored history; a program may hand over anything.
        if stored and (messages is stored or origin_of(messages[-1]) is origin_of(stored[-1])):
            stored[:] = rewrite(stored)
            if self.compress_config["broadcast"] and isinstance(sender, BaseAgent):
                sender.chat_messages[self][:] = map(_from_the_other_side, stored)
        if messages is stored:
            return False, None
        return await _bridge.through(self).a_generate_oai_reply(shorter, sender)

    def _tokens_in(self, messages: list[Json]) -> int:
        schemas = [*(self.llm_config.get("tools") or ()), *(self.llm_config.get("functions") or ())]
        return tokens.count_token([*self._oai_system_message, *messages]) + tokens.num_tokens_from_functions(schemas)

    def _limit(self, model: str) -> int:
        trigger = self.compress_config["trigger_count"]
        is_share = isinstance(trigger, float) and trigger <= 1
        if self.compress_config["mode"] == "TERMINATE":
            return tokens.known_window(model) or (tokens.UNKNOWN_WINDOW if is_share else int(trigger))
        return int(trigger * tokens.get_max_token_limit(model) if is_share else trigger)

    async def _customised(self, messages: list[Json]) -> Rewrite | None:
        succeeded, shorter = await _bridge.call(self.compress_config["compress_function"], copied(messages))
        return (lambda _: list(shorter)) if succeeded and shorter else None

    async def _summarised(self, messages: list[Json], limit: int) -> Rewrite | None:
        keep = self.compress_config["leave_last_n"]
        middle = messages[_middle(messages, keep)]
        # Where the turns that must stay fill the window by themselves, a call on every turn would gain nothing.
        if not tokens.reaches([m for m in middle if not text_of(m).startswith(_HEADING)], max(1, limit // 10)):
            return None
        transcript = "\n\n".join(f"{m.get('name') or m.get('role')}: {spelled_out(m)}" for m in middle)
        notes = await self._notes_on(transcript, words=max(50, min(limit // 8, 1500)))
        if not notes:
            return None
        if self.compress_config["verbose"]:
            self._tell(f"summarised {len(middle)} messages as:\n{notes}")
        return partial(_spliced, Message.of({"role": "system", "content": _HEADING + notes}, Origin()), keep)

    async def _notes_on(self, transcript: str, words: int) -> str:
        """One call if the server takes it. If not, the transcript is read in pieces, each with the notes so far."""
        system = {"role": "system", "content": _INSTRUCTION.format(words=words)}
        notes, size = "", len(transcript)
        while transcript:
            text = (f"{_HEADING}{notes}\n\nIt went on:\n" if notes else "") + transcript[:size]
            try:
                notes = (await ask_model(self, "compression", [system, {"role": "user", "content": text}])).strip()
            except Exception as error:
                if not share_that_fits(error) or size < 500:
                    raise
                size //= 2
                continue
            if not notes:  # better a long history than a hole in it
                break
            transcript = transcript[size:]
        return notes

    def _tell(self, what: str) -> None:
        if not (self.silent or events.is_muted()):
            events.emit(events.Notice(f"{self.name} {what}"))


def _middle(messages: list[Json], keep: int) -> slice:
    """All but the first turn and at least the last `keep` messages."""
    head = first_turn_end(messages)
    return slice(head, max(head, start_of_last(messages, keep)))


def _spliced(summary: Json, keep: int, messages: list[Json]) -> list[Json]:
    middle = _middle(messages, keep)
    return [*messages[: middle.start], summary, *messages[middle.stop :]]


def _from_the_other_side(message: Json) -> Json:
    role = message.get("role", "user")
    other = role if calls_in(message) else {"user": "assistant", "assistant": "user"}.get(role, role)
    return history.changed(message, role=other)


def _checked(given: Json | bool | None, defaults: Json) -> Json | Literal[False]:
    if given is None or given is False:
        return False
    if given is not True and not isinstance(given, dict):
        raise ConfigError(f"compress_config must be True, False or a dict, not {given!r}.")
    config = defaults | ({} if given is True else given)
    if unknown := config.keys() - defaults.keys() - {"async"}:  # classic took that key and ignored it
        raise ConfigError(f"compress_config has no key {min(unknown)!r}. It has: {', '.join(defaults)}.")
    config["mode"] = str(config["mode"]).upper()
    if config["mode"] not in _MODES:
        raise ConfigError(f"compress_config's mode must be one of {', '.join(_MODES)}, not {config['mode']!r}.")
    if not isinstance(config["trigger_count"], int | float) or config["trigger_count"] <= 0:
        raise ConfigError("trigger_count must be a share of the window, such as 0.7, or a number of tokens.")
    config["leave_last_n"] = history.checked("leave_last_n", config["leave_last_n"], 0) or 0
    if config["mode"] == "CUSTOMIZED" and not callable(config["compress_function"]):
        raise ConfigError('The mode "CUSTOMIZED" needs a compress_function(messages) that returns (ok, messages).')
    return config
