"""One request to one server: shaped for it, sent, and adapted to each refusal that we know a way round."""

import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

from tertulia import events
from tertulia.messages import Json
from tertulia.models import deadline, estimates, overflow, profiles, quirks, reasoning, reply, turns
from tertulia.models.providers import Provider, Traits
from tertulia.models.requester import Requester
from tertulia.models.retries import retrying
from tertulia.models.streaming import DONE, Assembly

_MOST_CORRECTIONS = 2
_BAD_CALL = (
    "Your last tool call was not valid, so it did not run: {reason}\nMake it again, in line with the tool's schema."
)


class ModelCall:
    """The attempts that one request takes.

    Args:
        provider: Sends them.
        traits: How that provider is treated.
        request: The request as the program made it, with valid messages.
        caller: Who asks.
        room: The characters that are known to fit in the model's window.
        before_attempt: Awaited before each attempt, outside its time limit.
    """

    def __init__(
        self,
        provider: Provider,
        traits: Traits,
        request: Json,
        caller: Requester,
        room: float,
        before_attempt: Callable[[], Awaitable[None]],
    ) -> None:
        self.room = room
        self._provider, self._traits, self._caller = provider, traits, caller
        self._before_attempt = before_attempt
        self._model: str = request.get("model") or ""
        self._ours = _additions(request, caller, self._traits)
        self._request = request | self._ours
        if traits.is_server and not (self._request.get("cache_control") and traits.caches_prompts(self._model)):
            self._request.pop("cache_control", None)  # it is switched off, or shared with another entry's Claude
        is_reasoning = profiles.reasons(request)
        self._server = (provider.endpoint, self._model, is_reasoning)
        self._quirks = quirks.learned.get(self._server, frozenset()) | self._expected_quirks(is_reasoning)
        self._corrections: list[Json] = []

    def _expected_quirks(self, is_reasoning: bool) -> set[str]:
        expected = set(profiles.expected_quirks(self._model, is_reasoning) if self._traits.is_server else ())
        if not self._traits.is_openai:  # a gateway may lack the Responses API, and says so if it wants it
            expected.discard("use_responses")
        return expected

    async def answer(self) -> Json:
        """The response, `normalised`. Failures are raised as the provider gave them."""
        while True:
            sent = self._build(self._quirks)
            try:
                response = await retrying(partial(self._attempt, sent.body), self._traits, self._before_attempt)
                break
            except Exception as error:
                if not self._adapt(error, sent):
                    raise
        self._remember(sent)
        if sent.source and reasoning.is_in(response["choices"][0].get("message") or {}):
            response["source"] = sent.source
        return response

    def _build(self, known: frozenset[str]) -> "_Sent":
        if "messages" not in self._request:
            body, applied = quirks.adapted({**self._request, "messages": []}, known, self._ours)
            return _Sent({key: value for key, value in body.items() if key != "messages"}, applied, [], {})
        kept = self._request["messages"]
        if self.room != math.inf:
            kept = overflow.trimmed(kept, self.room, self._caller.history)
        messages = kept + self._corrections
        source: Json = {}
        if self._traits.is_server:
            messages = turns.as_servers_need(messages, reads_names=self._traits.is_openai)
            messages, source = self._with_reasoning(messages, known)
        body, applied = quirks.adapted({**self._request, "messages": messages}, known, self._ours)
        return _Sent(body, applied, kept, source)

    def _with_reasoning(self, messages: list[Json], known: frozenset[str]) -> tuple[list[Json], Json]:
        """The messages with this agent's earlier reasoning, and the source to note on the reasoning to come."""
        # One API's reasoning means nothing to another, even from the same model.
        by_responses = "use_responses" in known and ("tools" in self._request or "functions" in self._request)
        model = reasoning.model_id(
            self._model, self._provider.endpoint + (self._traits.api or "/responses" * by_responses)
        )
        is_wanted = self._caller.purpose == "reply" and known.isdisjoint(quirks.DROPS_REASONING)
        prefix = reasoning.Prefix(self._request) if "claude" in self._model else None
        messages = reasoning.restored(messages, self._caller.agent if is_wanted else None, model, prefix)
        return messages, {"model": model, "prefix": prefix.digest()} if prefix else {"model": model}

    async def _attempt(self, body: Json) -> Json:
        try:
            is_streamed = body.get("stream") and self._traits.streams
            response = reply.normalised(await (self._stream(body) if is_streamed else self._provider.complete(body)))
        except BaseException as error:
            if isinstance(error, Exception) or deadline.left() <= 0:  # time runs out as a cancellation
                self._caller.withdraw_draft()
            raise
        if not response.get("usage"):
            response["usage"] = estimates.usage_of(body, response)
        return response

    async def _stream(self, body: Json) -> Json:
        assembly = Assembly(self._caller.show, self._caller.withdraw_draft)

        def add_in_time(chunk: Json) -> None:
            deadline.check()
            assembly.add(chunk)

        await self._provider.stream(body, assembly.add if deadline.left() == math.inf else add_in_time)
        if not self._traits.is_server:  # a script has no connection to lose
            assembly.add(DONE)
        return assembly.response()

    def _adapt(self, error: Exception, sent: "_Sent") -> bool:
        """Change the next request so that it may escape this refusal. False if nothing would."""
        if share := overflow.share_that_fits(error):
            self.room = overflow.size(sent.kept) * share
            return len(self._build(self._quirks).kept) < len(sent.kept)
        if getattr(error, "code", None) == "tool_use_failed":  # Groq checks a model's arguments itself
            self._corrections.append({"role": "user", "content": _BAD_CALL.format(reason=error)})
            return len(self._corrections) <= _MOST_CORRECTIONS
        for name in quirks.suspects(error):
            if name not in self._quirks and self._build(self._quirks | {name}).body != sent.body:
                self._quirks |= {name}
                return True
        return False

    def _remember(self, sent: "_Sent") -> None:
        """Keep what has worked, beside what other calls have learned meanwhile, and tell of what is new."""
        if dropped := len(self._request.get("messages", ())) - len(sent.kept):
            events.emit(events.ContextTrimmed(self._caller.agent, self._model, dropped))
        if not self._quirks:
            return
        if "invalid_reasoning" in self._quirks:
            reasoning.forget(sent.kept, self._caller.agent)
        before = quirks.learned.get(self._server, frozenset())
        needed = [*sent.applied, *self._quirks & {"no_reasoning"}]  # which acts before the fixes do
        if new := [name for name in needed if name not in before and quirks.QUIRKS[name].is_lasting]:
            quirks.learned[self._server] = before.union(new)
            if changes := [notice for name in new if (notice := quirks.QUIRKS[name].notice)]:
                events.emit(events.Notice(f"To suit {self._model}, {'; '.join(changes)}."))


@dataclass(slots=True)
class _Sent:
    body: Json
    applied: list[str]  # the quirks that changed it
    kept: list[Json]  # the request's own messages, less those that did not fit
    source: Json  # for `reasoning.record`


def _additions(request: Json, caller: Requester, traits: Traits) -> Json:
    """The settings that we add of our own accord."""
    if not traits.streams:  # a custom client gets the program's request alone
        return {}
    added = dict(caller.optional)
    if caller.purpose == "reply":
        if events.wants_tokens():
            added["stream"] = True
        # Writing to the cache costs extra, so it is not for a summary, which is never continued.
        if traits.caches_prompts(request.get("model") or ""):
            added["cache_control"] = {"type": "ephemeral"}
    if request.get("stream", added.get("stream")):
        added["stream_options"] = {"include_usage": True}
    return {key: value for key, value in added.items() if key not in request}
