"""`run()`, as AG2 classic has it: a chat in the background, to follow on the console or read as events."""

from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from tertulia.agents.budget import Budget
from tertulia.agents.chat import Chat
from tertulia.agents.conversation import ChatMixin, Opening, run_chat
from tertulia.agents.protocol import Agent
from tertulia.agents.result import ChatResult
from tertulia.agents.summaries import SummaryMethod
from tertulia.agents.tool_registry import Functions, ToolRegistryMixin, running_for
from tertulia.messages import Json
from tertulia.models.cache import AbstractCache

if TYPE_CHECKING:  # most programs never call `run`, and its events are slow to define
    from tertulia.agents.run_responses import AsyncRunResponse, RunResponse


class RunMixin(ChatMixin, ToolRegistryMixin):
    _run_user: Any = None

    def run(
        self,
        recipient: Agent | None = None,
        clear_history: bool = True,
        silent: bool | None = False,
        cache: AbstractCache | None = None,
        max_turns: int | None = None,
        summary_method: SummaryMethod = "last_msg",
        summary_args: Json | None = None,
        message: Opening = None,
        executor_kwargs: Json | None = None,
        tools: Functions = None,
        user_input: bool | None = False,
        msg_to: Literal["agent", "user"] | None = "agent",
        *,
        budget: Budget | None = None,
        **kwargs: Any,
    ) -> "RunResponse":
        """Start a chat in the background, and return at once. Arguments not listed here are `initiate_chat`'s.

        Args:
            recipient: The agent to talk to. With none, an agent called `user` opens the chat and runs the tools.
            executor_kwargs: Keywords of `ConversableAgent` for that `user`.
            tools: Functions to offer this agent's model, for this run only.
            user_input: Let a person answer for `user`. Otherwise the first answer ends the chat.
            msg_to: "user" makes this agent send the message, instead of receiving it.
        """
        chat = partial(
            self.__run, recipient, clear_history, silent, cache, max_turns, summary_method, summary_args, message,
            executor_kwargs, tools, user_input, msg_to, budget, kwargs,
        )  # fmt: skip
        from tertulia.agents.run_responses import RunResponse

        return RunResponse(chat)

    async def a_run(
        self,
        recipient: Agent | None = None,
        clear_history: bool = True,
        silent: bool | None = False,
        cache: AbstractCache | None = None,
        max_turns: int | None = None,
        summary_method: SummaryMethod = "last_msg",
        summary_args: Json | None = None,
        message: Opening = None,
        executor_kwargs: Json | None = None,
        tools: Functions = None,
        user_input: bool | None = False,
        msg_to: Literal["agent", "user"] | None = "agent",
        *,
        budget: Budget | None = None,
        **kwargs: Any,
    ) -> "AsyncRunResponse":
        """The async form of `run`."""
        chat = partial(
            self.__run, recipient, clear_history, silent, cache, max_turns, summary_method, summary_args, message,
            executor_kwargs, tools, user_input, msg_to, budget, kwargs,
        )  # fmt: skip
        from tertulia.agents.run_responses import AsyncRunResponse

        return AsyncRunResponse(chat)

    async def __run(
        self,
        recipient: Any,
        clear_history: bool,
        silent: bool | None,
        cache: AbstractCache | None,
        max_turns: int | None,
        summary_method: SummaryMethod,
        summary_args: Json | None,
        message: Opening,
        executor_kwargs: Json | None,
        tools: Functions,
        user_input: bool | None,
        msg_to: str | None,
        budget: Budget | None,
        context: Json,
    ) -> ChatResult:
        peer = recipient or self.__user(executor_kwargs or {}, bool(user_input), clear_history)
        sender, other = (peer, self) if not recipient and msg_to == "agent" else (self, peer)
        user = None if recipient or user_input else peer  # with nobody to speak for it, the answer ends the chat
        chat = Chat(sender, other, bool(silent), cache, budget, is_capped=max_turns is not None, user=user)
        with self._offering([tools] if callable(tools) else list(tools or ())), running_for(self, peer):
            return await run_chat(chat, message, context, clear_history, max_turns, summary_method, summary_args)

    def __user(self, settings: Json, asks_a_person: bool, clear_history: bool) -> Any:
        if clear_history or self._run_user is None:
            self.forget_peer(self._run_user)
            self._run_user = self._new_run_user(settings)
        self._run_user.human_input_mode = "ALWAYS" if asks_a_person else "NEVER"
        return self._run_user

    def _new_run_user(self, settings: Json) -> ChatMixin:
        """`ConversableAgent` supplies one of its own kind."""
        raise NotImplementedError
