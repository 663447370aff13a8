"""One entry of a config list, and one call to it."""

import math
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

from tertulia import _bridge, effects, events, secrets
from tertulia.errors import ModelError
from tertulia.messages import Json
from tertulia.models import estimates, overflow, providers, quirks
from tertulia.models.cache import AbstractCache, cache_key, is_an_answer
from tertulia.models.failures import explained
from tertulia.models.providers.custom import Custom
from tertulia.models.settings import NEVER_SENT, is_free, price_of
from tertulia.models.streaming import Assembly
from tertulia.usage import Usage, rates_for

_pace_lock = threading.Lock()


@dataclass(slots=True)
class Call:
    """Who asks, and why."""

    agent: str = ""
    purpose: str = "reply"
    wishes: Json = field(default_factory=dict)  # request settings that we add, and drop if the server refuses them
    visible: Callable[[str], str] = str  # the part of each streamed piece that may be shown
    history: Sequence[Json] = ()  # whose latest opening message is the task, which an overflow must not drop


@dataclass(slots=True)
class _Pace:
    next_start: float = 0.0

    async def keep(self, per_second: float) -> None:
        with _pace_lock:
            start = max(self.next_start, time.monotonic())
            self.next_start = start + 1 / per_second
        await _bridge.sleep(max(0, start - time.monotonic()))


class Entry:
    def __init__(self, settings: Json, label: str) -> None:
        self.settings, self.label = settings, label
        self.model: str = settings.get("model") or ""
        self.request = {key: value for key, value in settings.items() if key not in NEVER_SENT}
        self.price = price_of(settings.get("price", 0 if is_free(settings) else None))
        self._room = math.inf  # characters that fit, once an overflow has shown it
        self._pace = _Pace()

    @cached_property
    def provider(self) -> providers.Provider:
        if name := self.settings.get("model_client_cls"):
            raise RuntimeError(f"{self.label} names the model client {name}. Call register_model_client({name}) first.")
        try:
            return providers.connect(self.settings)
        except Exception as error:
            raise explained(error, f"{self.label} ({self.model})", self.settings) from None

    @property
    def has_price(self) -> bool:
        return self.price is not None or "model_client_cls" in self.settings or rates_for(self.model) is not None

    def changed(self, changes: Json) -> "Entry":
        """This entry with one call's own model or connection settings."""
        if all(self.settings.get(key) == value for key, value in changes.items()):
            return self
        other = Entry(self.settings | secrets.masked(changes), self.label)
        other._pace = self._pace
        if "model_client_cls" in self.settings:
            other.provider = self.provider
        return other

    async def ask(self, request: Json, call: Call, cache: AbstractCache | None) -> tuple[Json, Usage]:
        """One call, through the effect seam."""
        started, source = time.perf_counter(), (self.settings.get("api_type") or "openai", id(self))
        effect = effects.Effect("model", call.agent, request, idempotent=True)
        try:
            result = await effects.perform(effect, partial(self._answer, request, call, cache))
        except Exception as error:
            events.emit(events.ModelFailed(call.agent, call.purpose, request, error, _since(started), *source))
            raise
        response = result["response"]
        usage = self._usage(response, result["cached"])
        events.emit(events.ModelCalled(call.agent, call.purpose, request, response, usage, _since(started), *source))
        return response, usage

    async def _answer(self, request: Json, call: Call, cache: AbstractCache | None) -> Json:
        """From the cache, or else from the server."""
        if cache is None:
            return {"response": await self._until_accepted(request, call), "cached": False}
        key = cache_key(self.provider.endpoint, {**request, "extra_body": self.settings.get("extra_body")})
        stored = await _bridge.call(cache.get, key, None)
        if is_an_answer(stored):
            return {"response": stored, "cached": True}
        response = await self._until_accepted(request, call)
        await _bridge.call(cache.set, key, dict(response))
        return {"response": response, "cached": False}

    async def _until_accepted(self, request: Json, call: Call) -> Json:
        """Send the request, adapting it to each refusal that we know a way round."""
        server = (self.provider.endpoint, self.model)
        ours = {} if isinstance(self.provider, Custom) else _additions(request, call)
        known, room = quirks.learned.get(server, frozenset()), self._room
        whole = request.get("messages", [])
        while True:
            kept = whole if room == math.inf else overflow.trimmed(whole, room, call.history)
            body = {**request, **ours, "messages": kept} if whole else {**request, **ours}
            body = quirks.adapted(body, known, ours) if known else body
            try:
                response = await self._send(body, call)
                break
            except Exception as error:
                if share := overflow.share_that_fits(error):
                    room = overflow.size(kept) * share
                    if len(overflow.trimmed(whole, room, call.history)) < len(kept):
                        continue
                elif quirk := quirks.diagnose(error, body, known, ours):
                    known |= {quirk}
                    continue
                failure = explained(error, f"{self.label} ({self.model} at {server[0]})", self.settings)
            raise failure from None  # outside the handler, so that no unscrubbed error rides along
        # Only what worked is remembered, beside what other calls have learned meanwhile.
        if known:
            quirks.learned[server] = known | quirks.learned.get(server, frozenset())
        self._room = min(room, self._room)
        if len(kept) < len(whole):
            events.emit(events.ContextTrimmed(call.agent, self.model, len(whole) - len(kept)))
        return response

    async def _send(self, body: Json, call: Call) -> Json:
        if rate := self.settings.get("api_rate_limit"):
            await self._pace.keep(rate)
        if body.get("stream") and not isinstance(self.provider, Custom):
            assembly = Assembly(partial(_announce, call))
            await self.provider.stream(body, assembly.add)
            response = assembly.response()
        else:
            response = await self.provider.complete(body)
        if not isinstance(response, dict) or not response.get("choices"):
            raise _no_choices(response, body)
        if not response.get("usage"):
            response["usage"] = estimates.usage_of(body, response)
        return response

    def _usage(self, response: Json, cached: bool) -> Usage:
        counts = response["usage"]
        prompt, completion = counts.get("prompt_tokens") or 0, counts.get("completion_tokens") or 0
        reused = min(prompt, (counts.get("prompt_tokens_details") or {}).get("cached_tokens") or 0)
        usd = prompt * self.price[0] + completion * self.price[1] if self.price else response.get("usd")
        return Usage(response.get("model") or self.model, prompt, completion, reused, usd, cached, self.model)


def _since(started: float) -> float:
    return time.perf_counter() - started


def _additions(request: Json, call: Call) -> Json:
    wishes = dict(call.wishes)
    if call.purpose == "reply" and events.wants_tokens():
        wishes["stream"] = True
    if request.get("stream", wishes.get("stream")):
        wishes["stream_options"] = {"include_usage": True}
    return {key: value for key, value in wishes.items() if key not in request}


def _announce(call: Call, text: str, choice: int) -> None:
    if call.purpose == "reply" and (shown := call.visible(text) if choice == 0 else text):
        events.emit(events.Token(call.agent, shown, choice))


def _no_choices(response: object, body: Json) -> ModelError:
    if body.get("stream"):
        error = ModelError("The stream was empty. The server may not support stream=True.")
        error.status_code = 501  # type: ignore[attr-defined]
        return error
    said = response.get("error") if isinstance(response, dict) else None
    return ModelError(f"The answer has no choices: {said}" if said else "The answer has no choices. Check base_url.")
