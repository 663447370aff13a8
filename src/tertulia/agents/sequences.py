"""Chats in sequence, and chats nested inside a reply."""

import warnings
from collections.abc import Callable
from functools import partial
from graphlib import CycleError, TopologicalSorter
from typing import Any

from tertulia import _bridge, effects, events
from tertulia.agents import replies, reply_registry, seats
from tertulia.agents.conversation import carried
from tertulia.agents.protocol import Agent
from tertulia.agents.result import ChatResult
from tertulia.agents.state import AgentState
from tertulia.messages import Json

_EXCLUDED = "finished_chat_indexes_to_exclude_from_carryover"


async def _in_order(chat_queue: list[Json]) -> list[ChatResult]:
    """Run chats one after another. Each entry holds `sender`, `recipient` and keywords of `initiate_chat`."""
    _check(chat_queue)
    results: list[ChatResult] = []
    for entry in chat_queue:
        results.append(await _run(entry, dict(enumerate(results))))
    return results


async def _by_prerequisites(chat_queue: list[Json]) -> dict[int, ChatResult]:
    """Run each chat once its `prerequisites` (a list of `chat_id`s) have finished. Independent ones overlap."""
    _check(chat_queue)
    entries = _sorted(chat_queue)
    results: dict[int, ChatResult] = {}
    failed: list[Json] = []

    async def run(entry: Json) -> None:
        needs = entry.get("prerequisites") or []
        await _bridge.until(lambda: failed or all(need in results for need in needs))
        if not failed:
            try:
                results[entry["chat_id"]] = await _run(entry, {need: results[need] for need in needs})
            except BaseException:
                failed.append(entry)
                raise

    with seats.family():
        await effects.together([partial(run, entry) for entry in entries])
    return {entry["chat_id"]: results[entry["chat_id"]] for entry in chat_queue}


initiate_chats = _bridge.twins(_in_order)[0]
a_initiate_chats = _bridge.twins(_by_prerequisites)[1]


def _check(chat_queue: list[Json]) -> None:
    if not all(entry.get("sender") and entry.get("recipient") for entry in chat_queue):
        raise AssertionError('Each chat in the queue needs a "sender" and a "recipient".')
    if len({entry["recipient"] for entry in chat_queue}) < len(chat_queue):
        warnings.warn(
            "A recipient appears twice; each chat clears its history unless clear_history=False.", stacklevel=2
        )


def _sorted(chat_queue: list[Json]) -> list[Json]:
    entries = {entry.get("chat_id"): entry for entry in chat_queue}
    if None in entries or len(entries) < len(chat_queue):
        raise ValueError('Each async chat needs a "chat_id" of its own.')
    graph = {chat_id: entry.get("prerequisites") or [] for chat_id, entry in entries.items()}
    if unknown := [need for needs in graph.values() for need in needs if need not in entries]:
        raise ValueError(f"These prerequisites are not the chat_id of any chat: {unknown}.")
    try:
        return [entries[chat_id] for chat_id in TopologicalSorter(graph).static_order()]
    except CycleError as error:
        raise ValueError(f"These chats wait for each other: {error.args[1]}.") from None


async def _run(entry: Json, earlier: dict[int, ChatResult]) -> ChatResult:
    summaries = [result.summary for index, result in earlier.items() if index not in (entry.get(_EXCLUDED) or ())]
    carryover = [*carried(entry.get("carryover")), *summaries]
    if not entry.get("silent"):
        events.emit(events.ChatQueued())
    # An override written for AutoGen 0.1 returns nothing.
    result = await _bridge.route(entry["sender"], "initiate_chat", **{**entry, "carryover": carryover}) or ChatResult()
    result.chat_id = entry.get("chat_id")
    return result


def _sent_by(agent: AgentState, chat_queue: list[Json]) -> list[Json]:
    return [{**entry, "sender": entry.get("sender") or agent} for entry in chat_queue]


async def initiate_own_chats(self: AgentState, chat_queue: list[Json]) -> list[ChatResult]:
    """Run chats one after another, each carrying the earlier summaries. `sender` defaults to this agent."""
    results = self._finished_chats = await _in_order(_sent_by(self, chat_queue))
    return results


async def initiate_own_chats_by_prerequisites(self: AgentState, chat_queue: list[Json]) -> dict[int, ChatResult]:
    """Run each chat once its `prerequisites` have finished. `sender` defaults to this agent."""
    results = self._finished_chats = await _by_prerequisites(_sent_by(self, chat_queue))
    return results


def get_chat_results(self: AgentState, chat_index: int | None = None) -> Any:
    """The results of the last `initiate_chats`, or one of them."""
    return self._finished_chats if chat_index is None else self._finished_chats[chat_index]


class _NestedChats:
    def __init__(self, chat_queue: list[Json], own_function: Callable[..., Any] | None, use_async: bool) -> None:
        self.queue, self.own_function, self.use_async = chat_queue, own_function, use_async

    async def _reply(
        self, recipient: AgentState, messages: list[Json], sender: Agent | None = None, config: Any = None
    ) -> replies.Verdict:
        if self.own_function:
            verdict: replies.Verdict = await _bridge.call(
                self.own_function, self.queue, recipient, messages, sender, config
            )
            return verdict
        queue = []
        for index, entry in enumerate(_sent_by(recipient, self.queue)):
            message = entry.get("message")
            if message is None and index == 0:
                message = messages[-1].get("content")
            if callable(message):
                message = await _bridge.call(message, recipient, messages, sender, config)
            if message:
                queue.append({**entry, "message": {"content": message} if isinstance(message, list) else message})
        if not queue:
            return True, None
        results = [*(await _by_prerequisites(queue)).values()] if self.use_async else await _in_order(queue)
        return True, results[-1].summary

    reply = _bridge.twins(_reply)[0]


def register_nested_chats(
    self: AgentState,
    chat_queue: list[Json],
    trigger: Any,
    reply_func_from_nested_chats: str | Callable[..., Any] = "summary_from_nested_chats",
    position: int = 2,
    use_async: bool | None = None,
    **kwargs: Any,
) -> None:
    """When the trigger matches, run these chats and reply with the last one's summary."""
    own = reply_func_from_nested_chats
    if not callable(own) and own != "summary_from_nested_chats":
        raise ValueError('reply_func_from_nested_chats must be "summary_from_nested_chats" or a function.')
    if use_async:
        _sorted(chat_queue)
    nested = _NestedChats(chat_queue, own if callable(own) else None, bool(use_async))
    reply_registry.register_reply(
        self, trigger, nested.reply, position, kwargs.get("config"), kwargs.get("reset_config")
    )
    self._consulted += [entry[role] for entry in chat_queue for role in ("sender", "recipient") if entry.get(role)]
