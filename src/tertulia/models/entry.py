"""One entry of a config list: its provider, its cache, its price and its rate limit."""

import math
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial

from tertulia import _bridge, effects, events, secrets
from tertulia.errors import ModelError
from tertulia.messages import Json
from tertulia.models import providers, reply
from tertulia.models.cache import AbstractCache, cache_key, is_an_answer
from tertulia.models.failures import explained
from tertulia.models.requester import Requester
from tertulia.models.settings import NEVER_SENT, is_free, price_of, with_own_changes
from tertulia.usage import Usage, rates_for

_pace_lock = threading.Lock()


@dataclass(slots=True)
class _Pace:
    next_start: float = 0.0

    async def keep(self, per_second: float) -> None:
        with _pace_lock:
            start = max(self.next_start, time.monotonic())
            self.next_start = start + 1 / per_second
        await _bridge.sleep(max(0, start - time.monotonic()))


class Entry:
    """One model and the way to it.

    Args:
        settings: The entry over the shared settings, with its secrets masked.
        label: How messages name it, such as "config_list[0]".
        pace: The rate limit's state, where it is shared with another entry.
    """

    def __init__(self, settings: Json, label: str, pace: _Pace | None = None) -> None:
        self.settings, self.label = settings, label
        self.model: str = settings.get("model") or ""
        self.request = {key: value for key, value in settings.items() if key not in NEVER_SENT}
        self.price = price_of(settings.get("price", 0 if is_free(settings) else None))
        self._room = math.inf  # characters that fit, once an overflow has shown it
        self._pace = pace or _Pace()

    @cached_property
    def provider(self) -> providers.Provider:
        if name := self.settings.get("model_client_cls"):
            raise RuntimeError(f"{self.label} names the model client {name}. Call register_model_client({name}) first.")
        try:
            return providers.connect(self.settings)
        except Exception as error:
            raise explained(error, f"{self.label} ({self.model})", self.settings) from None

    @cached_property
    def _traits(self) -> providers.Traits:
        return providers.traits_of(self.provider, self.settings)

    @property
    def has_price(self) -> bool:
        return self.price is not None or "model_client_cls" in self.settings or rates_for(self.model) is not None

    def changed(self, changes: Json) -> "Entry":
        """This entry with one call's own model or connection settings."""
        if all(self.settings.get(key) == value for key, value in changes.items()):
            return self
        other = Entry(with_own_changes(self.settings, secrets.masked(changes)), self.label, self._pace)
        if "model_client_cls" in self.settings:
            other.provider = self.provider
        return other

    async def ask(self, request: Json, caller: Requester, cache: AbstractCache | None) -> tuple[Json, Usage]:
        """One call, through the interceptors, such as a budget and the journal."""
        started, source = time.perf_counter(), (self.settings.get("api_type") or "openai", id(self))
        asked = (caller.agent, caller.purpose, request)
        effect = effects.Effect("model", caller.agent, request, idempotent=True, purpose=caller.purpose)
        try:
            result = await effects.perform(effect, partial(self._answer, request, caller, cache))
            response = result["response"]
            if effect.key:  # an interceptor may have answered, with what an earlier release recorded
                response = reply.normalised(response)
        except Exception as error:
            events.emit(events.ModelFailed(*asked, error, time.perf_counter() - started, *source))
            raise
        usage = self._usage(response, result["cached"])
        events.emit(events.ModelCalled(*asked, response, usage, time.perf_counter() - started, *source))
        return response, usage

    async def _answer(self, request: Json, caller: Requester, cache: AbstractCache | None) -> Json:
        """From the cache, or else from the server."""
        if cache is None:
            return {"response": await self._from_server(request, caller), "cached": False}
        key = cache_key(self.provider.endpoint, {**request, "extra_body": self.settings.get("extra_body")})
        stored = await _bridge.call(cache.get, key, None)
        if is_an_answer(stored):
            with suppress(ModelError):  # an earlier release cached broken answers too
                return {"response": reply.normalised(stored), "cached": True}
        response = await self._from_server(request, caller)
        if not reply.is_cut_off_unseen(response):
            await _bridge.call(cache.set, key, dict(response))
        return {"response": response, "cached": False}

    async def _from_server(self, request: Json, caller: Requester) -> Json:
        from tertulia.models.exchange import ModelCall  # with all that it needs, a tenth of our import time

        provider, traits = self.provider, self._traits
        exchange = ModelCall(provider, traits, request, caller, self._room, self._get_ready)
        try:
            response = await exchange.answer()
        except Exception as error:
            failure = explained(error, f"{self.label} ({self.model} at {provider.endpoint})", self.settings)
        else:
            self._room = min(exchange.room, self._room)
            return response
        # Outside the handler, so that no unscrubbed error rides along.
        failure.__context__ = None
        raise traits.as_raised(failure) from None

    async def _get_ready(self) -> None:
        """What comes before an attempt, and does not count against its timeout."""
        if self._traits.load:
            await self._traits.load()
        if rate := self.settings.get("api_rate_limit"):
            await self._pace.keep(rate)

    def _usage(self, response: Json, cached: bool) -> Usage:
        counts = response["usage"]
        prompt, completion = counts.get("prompt_tokens") or 0, counts.get("completion_tokens") or 0
        details = counts.get("prompt_tokens_details") or {}
        reused = min(prompt, details.get("cached_tokens") or 0)
        written = min(prompt - reused, details.get("cache_write_tokens") or 0)
        for_an_hour = min(written, details.get("cache_write_1h_tokens") or 0)
        usd = prompt * self.price[0] + completion * self.price[1] if self.price else response.get("usd")
        model = response.get("model") or self.model
        return Usage(model, prompt, completion, reused, usd, cached, self.model, written, for_an_hour)
