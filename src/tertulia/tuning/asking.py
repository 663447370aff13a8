"""One config of the inference API, put to `OpenAIWrapper`."""

import re
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

from tertulia import _bridge, events
from tertulia.messages import Json, calls_in
from tertulia.models.entry import Entry
from tertulia.models.requester import Requester
from tertulia.models.settings import NEVER_SENT, modernised
from tertulia.models.wrapper import OpenAIWrapper
from tertulia.usage import Usage, rates_for

_HAS_NO_CHAT = re.compile(r"((text|code)-)?(ada|babbage|curie|davinci|cushman)(-\d+)?$|gpt-3\.?5-turbo-instruct")


class Response(dict[str, Any]):
    """A model's answer as JSON. Its keys also read as attributes."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]


def _as_response(value: Any) -> Any:
    if isinstance(value, dict):
        return Response({key: _as_response(item) for key, item in value.items()})
    return [_as_response(item) for item in value] if isinstance(value, list) else value


class TunedModel(str):
    """A model's name that remembers its config entries.

    A tuned config must work both alone and beside `config_list=`, and hold no key when it is printed or saved.
    """

    entries: list[Json]

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)

    def __deepcopy__(self, memo: object) -> Self:
        return self


class Completed(NamedTuple):
    response: Response
    usages: list[Usage]  # answers that the filter rejected come first
    prompt_cost: float  # the part of the cost that does not grow with n


class Asker:
    """Asks one config about any number of contexts."""

    def __init__(self, config: Json, always_chat: bool) -> None:
        config = dict(config)
        self._wait, self._patience = config.pop("retry_wait_time"), config.pop("max_retry_period")
        base = modernised({"max_retries": 0, **config} if not self._patience else config)
        config_list = base.pop("config_list", None)
        entries = _entries(base, config_list)
        self._places = list(entries)
        self._filter: Any = config.get("filter_func")
        self._wrapper = OpenAIWrapper(config_list=[_addressed(entry, always_chat) for entry in entries.values()])
        self.entries = self._wrapper.entries

    async def ask(self, context: Json | None, **changes: Any) -> Completed:
        ours = {id(entry): entry for entry in self.entries}
        calls: list[events.ModelCalled] = []

        def note(event: events.Event) -> None:
            if isinstance(event, events.ModelCalled) and event.entry_id in ours:
                calls.append(event)

        def costed(data: Json) -> Response:
            return Response(_as_response(data) | priced([call.usage for call in calls]))

        def passes(context: Json | None, response: object) -> Any:
            return self._filter(context=context, response=costed(calls[-1].response))

        if self._filter:
            changes["filter_func"] = passes
        with events.subscribe(note):
            outcome = await self._patiently({"context": context, **changes})
        response = costed(outcome.data)
        # The default model may stand for more entries than were given.
        place = self._places[outcome.config_id] if len(self._places) == len(self.entries) else outcome.config_id
        response.update(config_id=place, pass_filter=outcome.pass_filter)
        prompt_cost = sum(_prompt_cost(call.usage, ours[call.entry_id]) for call in calls)
        return Completed(response, [call.usage for call in calls], prompt_cost)

    async def _patiently(self, config: Json) -> Any:
        deadline = time.monotonic() + self._patience
        while True:
            try:
                return await self._wrapper.complete(config, Requester(purpose="completion"))
            except Exception as error:
                is_for_good = getattr(error, "code", None) == "insufficient_quota"
                if not is_busy(error) or is_for_good or time.monotonic() + self._wait >= deadline:
                    raise
            events.emit(events.Notice(f"The model is busy or slow. Asking again in {self._wait} seconds."))
            await _bridge.sleep(self._wait)


def _entries(base: Json, config_list: Any) -> dict[int, Json]:
    """The entries to try, by their places in the list, each with the shared settings."""
    model, tuned = base.get("model"), set[str]()
    if isinstance(model, TunedModel):
        config_list, base = config_list or model.entries, base | {"model": str(model)}
        # An entry usually beats the shared settings, but must not undo tuned ones.
        tuned = base.keys() - NEVER_SENT - {"model"} | {"prompt", "messages"}
    if config_list is not None:
        OpenAIWrapper(config_list=config_list, model=model)  # it names what is wrong with a list
    entries = [modernised(entry) for entry in config_list or [{}]]
    # Where no entry needs `model` as its default, it can only mean a choice among them.
    chosen = serving(model, entries) if model and (tuned or all(e.get("model") for e in entries)) else entries
    return {
        place: base | {key: value for key, value in entry.items() if key not in tuned}
        for place, entry in enumerate(entries)
        if entry in chosen
    }


def serving(model: str, entries: list[Json]) -> list[Json]:
    """The entries that name this model or none. Failing that, all of them."""
    return [entry for entry in entries if (entry.get("model") or model) == model] or entries


def _addressed(entry: Json, always_chat: bool) -> Json:
    """For a chat model, a prompt is one user message."""
    if entry.get("prompt") is None or entry.get("messages") is not None:
        return entry
    if not always_chat and _HAS_NO_CHAT.match(entry.get("model") or ""):
        return entry
    return entry | {"prompt": None, "messages": [{"role": "user", "content": entry["prompt"]}]}


def _prompt_cost(usage: Usage, entry: Entry) -> float:
    cost = usage.cost or 0.0
    if rates := entry.price or rates_for(entry.model):
        return min(cost, usage.prompt_tokens * rates[0])
    return cost * usage.prompt_tokens / max(1, usage.prompt_tokens + usage.completion_tokens)


def priced(usages: list[Usage]) -> Json:
    costs = [usage.cost for usage in usages]
    return {"cost": sum(cost or 0.0 for cost in costs), **({"cost_unknown": True} if None in costs else {})}


def is_busy(error: BaseException) -> bool:
    return isinstance(error, TimeoutError) or getattr(error, "status_code", None) == 429


def texts(response: Any, with_calls: bool = False) -> list[Any]:
    """Each choice's text, or on request its whole message if that has calls."""
    choices = (response if isinstance(response, dict) else response.to_dict())["choices"]
    messages = [choice.get("message") or {"content": choice.get("text")} for choice in choices]
    return [message if with_calls and calls_in(message) else message.get("content") or "" for message in messages]


def templates(config: Json) -> Iterator[str | Callable[[Json], str]]:
    for template in (config.get("prompt"), *(message.get("content") for message in config.get("messages") or ())):
        if isinstance(template, str) or callable(template):
            yield template
