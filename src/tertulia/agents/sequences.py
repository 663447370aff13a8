"""Several chats: one after another, or overlapping as their prerequisites allow."""

import asyncio
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from graphlib import CycleError, TopologicalSorter
from typing import Any, overload

from tertulia import _bridge, effects, events
from tertulia.agents import scope
from tertulia.agents.budget import Budget
from tertulia.agents.conversation import ChatMixin, carryover_items
from tertulia.agents.result import ChatResult
from tertulia.messages import Json
from tertulia.session import Session

_EXCLUDED = "finished_chat_indexes_to_exclude_from_carryover"


def initiate_chats(chat_queue: list[Json], *, budget: Budget | None = None) -> list[ChatResult]:
    """Run chats one after another. Each one's message carries the summaries of those before it.

    Args:
        chat_queue: For each chat, `sender`, `recipient` and keywords of `initiate_chat`.
        budget: Caps on what all the chats together may spend.

    Returns:
        Each chat's result. An error carries those that had finished as `chat_results`.
    """
    return _bridge.run(run_in_order(chat_queue, budget))


async def a_initiate_chats(chat_queue: list[Json], *, budget: Budget | None = None) -> dict[int, ChatResult]:
    """Run each chat once its prerequisites have finished. Independent ones overlap.

    Args:
        chat_queue: As for `initiate_chats`, with a `chat_id` and, if it has any, a list of `prerequisites`.
        budget: Caps on what all the chats together may spend.

    Returns:
        The results by `chat_id`. If a chat fails, those that do not depend on it still finish, and the error carries
        their results as `chat_results`.
    """
    return await _bridge.a_run(run_by_prerequisites(chat_queue, budget))


class SequenceMixin(ChatMixin):
    _finished_chats: Any = ()

    def initiate_chats(self, chat_queue: list[Json], *, budget: Budget | None = None) -> list[ChatResult]:
        """As the function `initiate_chats`, with this agent as the sender of each chat that names none."""
        results = self._finished_chats = initiate_chats(sent_by(self, chat_queue), budget=budget)
        return results

    async def a_initiate_chats(self, chat_queue: list[Json], *, budget: Budget | None = None) -> dict[int, ChatResult]:
        """As the function `a_initiate_chats`, with this agent as the sender of each chat that names none."""
        results = self._finished_chats = await a_initiate_chats(sent_by(self, chat_queue), budget=budget)
        return results

    @overload
    def get_chat_results(self, chat_index: None = None) -> list[ChatResult] | dict[int, ChatResult]: ...
    @overload
    def get_chat_results(self, chat_index: int) -> ChatResult: ...
    def get_chat_results(self, chat_index: int | None = None) -> Any:
        """The results of the last `initiate_chats`, or the one at `chat_index`."""
        return self._finished_chats or [] if chat_index is None else self._finished_chats[chat_index]


def sent_by(agent: ChatMixin, chat_queue: list[Json]) -> list[Json]:
    return [{**entry, "sender": entry.get("sender") or agent} for entry in chat_queue]


async def run_in_order(chat_queue: list[Json], budget: Budget | None = None) -> list[ChatResult]:
    results: list[ChatResult] = []
    with _sequence(chat_queue, budget, results):
        for entry in chat_queue:
            results.append(await _run_entry(entry, dict(enumerate(results))))
    return results


async def run_by_prerequisites(chat_queue: list[Json], budget: Budget | None = None) -> dict[int, ChatResult]:
    """Only for the async style."""
    entries = sorted_by_prerequisites(chat_queue)
    results: dict[int, ChatResult] = {}
    ended = {entry["chat_id"]: asyncio.Event() for entry in entries}

    async def run(entry: Json) -> None:
        needs = entry.get("prerequisites") or []
        try:
            for need in needs:
                await ended[need].wait()
            if all(need in results for need in needs):
                results[entry["chat_id"]] = await _run_entry(entry, {need: results[need] for need in needs})
        finally:
            ended[entry["chat_id"]].set()

    with _sequence(chat_queue, budget, results), scope.inside(object()):
        await effects.together([partial(run, entry) for entry in entries])
    return {entry["chat_id"]: results[entry["chat_id"]] for entry in chat_queue}


@contextmanager
def _sequence(chat_queue: list[Json], budget: Budget | None, results: object) -> Iterator[None]:
    """Check the queue, keep the budget, and put the results so far on any error."""
    if not all(entry.get("sender") and entry.get("recipient") for entry in chat_queue):
        raise AssertionError('Each chat in the queue needs a "sender" and a "recipient".')
    if len({entry["recipient"] for entry in chat_queue}) < len(chat_queue):
        warnings.warn(
            "A recipient appears twice; each chat clears its history unless clear_history=False.", stacklevel=2
        )
    try:
        with Session.current().use(), budget.shared() if budget else nullcontext():
            yield
    except BaseException as error:
        with suppress(AttributeError):
            error.chat_results = results  # type: ignore[attr-defined]
        raise


def sorted_by_prerequisites(chat_queue: list[Json]) -> list[Json]:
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


async def _run_entry(entry: Json, earlier: dict[int, ChatResult]) -> ChatResult:
    sender: ChatMixin = entry["sender"]
    summaries = [result.summary for index, result in earlier.items() if index not in (entry.get(_EXCLUDED) or ())]
    carryover = [*carryover_items(entry.get("carryover")), *summaries]
    if not entry.get("silent"):
        events.emit(events.ChatQueued())
    # An override written for AutoGen 0.1 returns nothing.
    result = await _bridge.through(sender).a_initiate_chat(**{**entry, "carryover": carryover}) or ChatResult()
    result.chat_id = entry.get("chat_id")
    return result
