"""`OpenAIWrapper`: a config list behind one call."""

import math
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from itertools import count, repeat
from typing import Any

from tertulia import _bridge, events, secrets, usage
from tertulia.errors import ConfigError, ModelError
from tertulia.io import IOStream, printable
from tertulia.messages import Json, Message, origin_of
from tertulia.models import deadline, structured, wire
from tertulia.models.cache import DiskCache
from tertulia.models.defaults import FIND_A_MODEL, default_model
from tertulia.models.entry import Entry
from tertulia.models.failures import is_filtered, is_model_failure, reason_in
from tertulia.models.providers.custom import Custom, ModelClient, as_message, is_sdk_object
from tertulia.models.reply import Reply, ending_of, is_cut_off_unseen, normalised
from tertulia.models.requester import Requester
from tertulia.models.settings import NEVER_SENT, PROVIDER_KEYS, instantiate, merged, modernised, refuse_misspelt_model

_SPENT = (
    "{entry} reached its token limit before it wrote anything visible; a model's reasoning counts against that limit. "
    "Raise max_tokens, or lower reasoning_effort."
)
_MAKES_ANOTHER_ENTRY = PROVIDER_KEYS | {"model", "price"}
# Who asks and why, carried past an override of `create`, which knows nothing of it
_relayed: ContextVar[tuple[Any, Any]] = ContextVar("relayed", default=(None, None))


@dataclass
class EntryAnswer:
    """An entry's answer, as JSON. The SDK's response object is slow to build, so it is made only on request."""

    data: Json
    usage: usage.Usage
    config_id: int
    pass_filter: bool = True

    def as_object(self) -> Any:
        response: Any = getattr(self.data, "original", None)
        if response is None:
            from openai.types import Completion
            from openai.types.chat import ChatCompletion

            response = (ChatCompletion if "message" in self.data["choices"][0] else Completion).construct(**self.data)
        response.cost, response.config_id = self.usage.cost or 0.0, self.config_id
        response.pass_filter = self.pass_filter
        return response


class OpenAIWrapper:
    """Tries each entry in turn. An argument of `create` beats an entry's setting, which beats a shared one.

    Args:
        config_list: One dict of settings for each model, in order of trial.
        **base_config: Settings that the entries share. With no `config_list`, they are the one entry.
    """

    instantiate = staticmethod(instantiate)

    def __init__(self, *, config_list: list[Json] | None = None, **base_config: Any) -> None:
        self._ledger = usage.Ledger()
        self._custom: dict[tuple[str, int], Custom] = {}
        self.configure(config_list=config_list, **base_config)

    def configure(self, *, config_list: list[Json] | None = None, **base_config: Any) -> None:
        """Replace the settings, given as to the constructor. Usage and registered model clients stay."""
        checked_entries(config_list)
        routing = base_config.pop("routing_method", None) or "fixed_order"
        if routing not in ("fixed_order", "round_robin"):
            raise ConfigError(f'routing_method must be "fixed_order" or "round_robin", not {routing!r}.')
        self._starts = count() if routing == "round_robin" else repeat(0)
        base = modernised(base_config)
        if config_list is not None and not config_list and not base.get("model"):
            raise ConfigError("config_list is empty. If it was filtered, no entry matched filter_dict.")
        all_settings = merged(base, config_list or [{}])
        for settings in all_settings:
            refuse_misspelt_model(settings)
        self._given = [
            Entry(secrets.masked(settings), f"config_list[{index}]" if config_list else "llm_config")
            for index, settings in enumerate(all_settings)
        ]
        for index, entry in enumerate(self._given):
            if custom := self._custom.get((entry.settings.get("model_client_cls", ""), index)):
                entry.provider = custom
        vars(self).pop("entries", None)
        events.emit(events.ModelConfigured(id(self), {id(entry): entry.request for entry in self._given}))

    @cached_property
    def entries(self) -> list[Entry]:
        """The entries in order of trial. One that names no model stands for the default model."""
        return [found for entry in self._given for found in _with_model(entry)]

    def register_model_client(self, model_client_cls: type[ModelClient], **kwargs: Any) -> None:
        """Serve the entries whose `model_client_cls` is this class's name.

        Args:
            model_client_cls: A class that follows `ModelClient`. It is built with the entry's settings.
            **kwargs: Further arguments for its constructor.
        """
        name = model_client_cls.__name__
        places = [(name, i) for i, entry in enumerate(self._given) if entry.settings.get("model_client_cls") == name]
        if not places:
            raise ConfigError(f'No entry asks for this client. Add "model_client_cls": "{name}" to one.')
        unserved = [place for place in places if place not in self._custom]
        for place in unserved[:1] or places:  # each call serves the next entry; once all are served, it replaces all
            entry = self._given[place[1]]
            config = {key: value for key, value in entry.settings.items() if key not in ("cache", "cache_seed")}
            entry.provider = self._custom[place] = Custom(model_client_cls(config, **kwargs))  # type: ignore[call-arg]

    def create(self, **config: Any) -> Any:
        """Complete `messages` or a `prompt`.

        Args:
            **config: `messages` or `prompt`, and any setting that an llm_config takes.

        Returns:
            The OpenAI SDK's response object, with `cost`, `config_id` and `pass_filter` too.
        """
        return _bridge.run(self._create(config))

    async def a_create(self, **config: Any) -> Any:
        """The async form of `create`."""
        return await _bridge.a_run(self._create(config))

    async def _create(self, config: Json) -> Any:
        wrapper, caller = _relayed.get()
        caller = caller if wrapper is self else Requester(getattr(config.get("agent"), "name", ""))
        return (await self.complete(config, caller)).as_object()

    async def reply(self, config: Json, caller: Requester) -> Reply:
        """For the core: the model's reply, by way of `create` only where that is overridden."""
        caller.needs_content, position = True, len(caller.history)
        try:
            if _bridge.overridden(self, "create"):
                return Reply.of(await self._through_override(config, caller), caller.agent, position)
            answer = await self.complete(config, caller)
        except Exception as error:
            if is_filtered(error):
                return Reply.refusal(reason_in(getattr(error, "body", None) or error))
            raise
        return Reply.of(answer.data, caller.agent, position, answer.usage)

    async def _through_override(self, config: Json, caller: Requester) -> Json:
        """What an override of `create` gives, which may be a mock, as the JSON of a response."""
        with _bridge.bound(_relayed, (self, caller)):
            response = await _bridge.through(self).a_create(**config)
        choice: Json = {"message": as_message(self.extract_text_or_completion_object(response)[0])}
        data = response.to_dict(warnings=False) if is_sdk_object(response) else {}
        if own := (data.get("choices") or [{}])[0]:  # with its ending and its reasoning
            choice = {**own, "message": {**own.get("message", {}), **choice["message"]}}
        return normalised({**data, "choices": [choice]})

    async def complete(self, config: Json, caller: Requester) -> EntryAnswer:
        """For the core: `create` without the response object."""
        config = modernised(config)
        entries = self._given if config.get("model") else self.entries
        start = next(self._starts)
        for tried in range(len(entries)):
            index, is_last = (start + tried) % len(entries), tried == len(entries) - 1
            try:
                with deadline.within(_time_for_entry(is_last)):
                    answer = await self._try(entries[index], index, config, caller)
            except Exception as error:
                if is_last or not is_model_failure(error) or is_filtered(error):
                    raise
            else:
                if answer.pass_filter or is_last or ending_of(answer.data["choices"][0]) == "refused":
                    break
            caller.withdraw_draft()
        return answer

    async def _try(self, entry: Entry, index: int, config: Json, caller: Requester) -> EntryAnswer:
        if not _MAKES_ANOTHER_ENTRY.isdisjoint(config):
            entry = entry.changed({key: config[key] for key in _MAKES_ANOTHER_ENTRY & config.keys()})
        settings = entry.settings | config
        request = entry.request | {key: value for key, value in config.items() if key not in NEVER_SENT}
        cache = settings.get("cache")
        if cache is None and settings.get("cache_seed") is not None:
            cache = DiskCache(settings["cache_seed"])
        shape = None if "model_client_cls" in settings else request.get("response_format")
        if isinstance(shape, type):
            request["response_format"] = structured.response_format(shape)
        data, used = await entry.ask(_filled_in(request, settings), caller, cache)
        self._ledger.add(used)
        if caller.needs_content and is_cut_off_unseen(data):
            raise ModelError(_SPENT.format(entry=f"{entry.label} ({entry.model})"))
        if (shape and shape != {"type": "text"}) or "response_format" in caller.optional:
            data = structured.unfenced(data)
        answer = EntryAnswer(structured.checked(data, shape) if isinstance(shape, type) else data, used, index)
        if test := settings.get("filter_func"):
            passed = await _bridge.inline(test, context=settings.get("context"), response=answer.as_object())
            answer.pass_filter = bool(passed)
        return answer

    @classmethod
    def extract_text_or_completion_object(cls, response: Any) -> list[Any]:
        """For each choice its text, or the message object if that has calls.

        Args:
            response: What `create` gave.
        """
        if retrieve := getattr(response, "message_retrieval_function", None):
            return list(retrieve(response))
        if not hasattr(response.choices[0], "message"):
            return [choice.text for choice in response.choices]
        messages = [choice.message for choice in response.choices]
        return [message if message.tool_calls or message.function_call else message.content for message in messages]

    @property
    def total_usage_summary(self) -> Json | None:
        """The cost and the tokens of each model, or None before the first call."""
        return self._ledger.summary(usage.TOTAL)

    @property
    def actual_usage_summary(self) -> Json | None:
        """Without the answers that came from a cache."""
        return self._ledger.summary(usage.ACTUAL)

    def clear_usage_summary(self) -> None:
        """Start counting afresh."""
        self._ledger = usage.Ledger()

    def print_usage_summary(self, mode: str | list[str] | tuple[str, ...] = ("actual", "total")) -> None:
        """Print the cost and the tokens of each model.

        Args:
            mode: "actual" leaves out answers from a cache, and "total" counts them. A list prints both.
        """
        kinds = {"actual": (usage.ACTUAL, "without cache hits"), "total": (usage.TOTAL, "with cache hits")}
        modes = [mode] if isinstance(mode, str) else mode
        if not modes or not set(modes) <= kinds.keys():
            raise ValueError(f'mode must be "actual", "total" or a list of these, not {mode!r}.')
        for kind, title in (kinds[name] for name in modes):
            summary = self._ledger.summary(kind)
            lines = [f"Usage {title}: {usage.describe(summary)}"]
            for model, row in usage.rows(summary).items():
                tokens = f"{row['prompt_tokens']:,} prompt, {row['completion_tokens']:,} completion"
                lines.append(f"* {model}: {usage.describe({model: row})} ({tokens})")
            IOStream.get_default().print(printable("\n".join(lines)))


def checked_entries(config_list: Any) -> list[Json]:
    if not isinstance(config_list or [], list | tuple) or not all(isinstance(e, dict) for e in config_list or ()):
        raise ConfigError('config_list must be a list of dicts, like [{"model": "NAME", "api_key": "KEY"}].')
    return list(config_list or ())


def _time_for_entry(is_last: bool) -> float | None:
    """An entry that hangs must leave time for the next, and the last must fail before the turn is given up."""
    left = deadline.left()
    if left == math.inf:
        return None
    return left - min(left / 20, 0.5) if is_last else left / 2


def _with_model(entry: Entry) -> list[Entry]:
    if entry.model or "model_client_cls" in entry.settings:
        return [entry]
    own = {key: value for key, value in entry.settings.items() if (key, value) not in FIND_A_MODEL.items()}
    if own.keys() & {"api_key", "api_type", "base_url"}:  # another provider's default would be sent this key
        raise ConfigError(f'{entry.label} names no model. Add "model": "NAME".')
    return [Entry(secrets.masked(modernised(found) | own), "The default model") for found in default_model().entries]


def _filled_in(request: Json, settings: Json) -> Json:
    """The request with its templates filled in, made valid."""
    if (not request.get("messages")) == (request.get("prompt") is None):
        raise ValueError("Give exactly one of messages and prompt.")
    context, formats = settings.get("context"), settings.get("allow_format_str_template")
    if request.get("prompt") is not None:
        return wire.without_empty_lists({**request, "prompt": instantiate(request["prompt"], context, formats)})
    messages = request["messages"]
    if context:
        messages = [
            Message.of({**m, "content": instantiate(m.get("content"), context, formats)}, origin_of(m))
            for m in messages
        ]
    return wire.without_empty_lists({**request, "messages": wire.valid_messages(messages)})
