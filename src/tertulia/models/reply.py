"""One typed reply from any provider: what it says, what it calls, what it thought and how it ended."""

import json
from dataclasses import dataclass
from typing import Any, Literal

from tertulia.errors import ModelError
from tertulia.messages import Json, calls_in, safe_name, text_of
from tertulia.models import reasoning
from tertulia.models.failures import BrokenAnswer, error_in
from tertulia.usage import Usage

Ending = Literal["finished", "cut_off", "refused"]

FILTERED = "The provider's content filter blocked this reply."

# Servers' own words for an ending, in OpenAI's
_FINISH_REASONS = {
    **dict.fromkeys(("end_turn", "stop_sequence", "pause_turn", "eos", "eos_token"), "stop"),
    **dict.fromkeys(("tool_use", "tool_call"), "tool_calls"),
    **dict.fromkeys(("max_tokens", "max_output_tokens", "model_length", "model_context_window_exceeded"), "length"),
    **dict.fromkeys(("refusal", "safety", "sensitive", "guardrail_intervened", "content_filtered"), "content_filter"),
    **dict.fromkeys(("abort", "network_error", "insufficient_system_resource", "function_call_filter"), "error"),
    **dict.fromkeys(("malformed_model_output", "malformed_tool_use", "malformed_function_call"), "error"),
}


@dataclass(slots=True)
class Reply:
    """A model's reply, as an agent reads it. A broken answer never becomes one: it is a failed call."""

    message: Json  # the visible content and the calls, as a history keeps them
    ending: Ending = "finished"
    reasoning: Json | None = None  # for `Origin.reasoning`
    usage: Usage | None = None
    hosted: Json | None = None  # what the provider's own tools left: "citations" and "container_id"

    @property
    def text(self) -> str:
        return text_of(self.message)

    @property
    def calls(self) -> list[Json]:
        return calls_in(self.message)

    @classmethod
    def refusal(cls, text: str | None) -> "Reply":
        return cls({"content": text or FILTERED, "role": "assistant"}, "refused")

    @classmethod
    def of(cls, response: Json, agent: str, position: int, usage: Usage | None = None) -> "Reply":
        """The first choice of a `normalised` response.

        Args:
            response: A `chat.completion`.
            agent: Who asked, and so may read the reasoning again.
            position: The reply's place in the history, from which calls that lack an id get one.
            usage: What the call used.
        """
        choice = response["choices"][0]
        answered, ending = choice.get("message") or {}, ending_of(choice)
        if ending == "refused":
            return cls.refusal(answered.get("refusal") or text_of(answered))
        message: Json = {"content": answered.get("content"), "role": "assistant"}
        if call := answered.get("function_call"):
            message["function_call"] = _function(call)
        if calls := answered.get("tool_calls"):
            message["tool_calls"] = [_call(call, f"call_{position}_{index}") for index, call in enumerate(calls)]
        thought = reasoning.record(answered, message, agent, response["source"]) if "source" in response else None
        hosted = {key: answered[key] for key in ("citations", "container_id") if answered.get(key)}
        return cls(message, ending, thought, usage, hosted)


def _call(call: Json, spare_id: str) -> Json:
    return {
        **{key: value for key, value in call.items() if key != "extra_content"},
        "type": call.get("type") or "function",
        "id": call.get("id") or spare_id,
        "function": _function(call.get("function") or {}),
    }


def _function(call: Json) -> Json:
    name, arguments = safe_name(call.get("name") or "unnamed"), call.get("arguments") or "{}"
    return {**call, "name": name, "arguments": arguments if isinstance(arguments, str) else json.dumps(arguments)}


def ending_of(choice: Json) -> Ending:
    finish_reason = choice.get("finish_reason")
    if finish_reason == "content_filter" or (choice.get("message") or {}).get("refusal"):
        return "refused"
    return "cut_off" if finish_reason == "length" else "finished"


def is_cut_off_unseen(response: Json) -> bool:
    """Whether the token limit came before any text or call, as when it was all spent on reasoning."""
    choice = response["choices"][0]
    if choice.get("finish_reason") != "length":
        return False
    message = choice.get("message") or {"content": choice.get("text")}
    return not (text_of(message).strip() or calls_in(message))


def normalised(response: Any) -> Json:
    """A response with OpenAI's finish reasons and no reasoning in its text. A broken one raises."""
    if isinstance(response, dict) and response.get("error"):
        raise error_in(response)
    choices = response.get("choices") if isinstance(response, dict) else None
    if not choices or not isinstance(choices, list):
        raise ModelError("The answer has no choices. Check base_url.")
    try:
        tidy = [_normalised_choice(choice) for choice in choices]
    except (AttributeError, TypeError):
        raise BrokenAnswer("The answer is not shaped like a chat completion.") from None
    if tidy != choices:
        response["choices"] = tidy
    result: Json = response
    return result


def _normalised_choice(choice: Json) -> Json:
    if choice.get("error"):
        raise error_in(choice)
    given = choice.get("finish_reason")
    word = given and given.partition(":")[0].lower()  # Gemini adds its own reason after a colon
    finish_reason = word and _FINISH_REASONS.get(word, word)
    if finish_reason == "error":
        raise BrokenAnswer(f'The model stopped with the finish reason "{given}".')
    if finish_reason != given:
        choice = {**choice, "finish_reason": finish_reason}
    message = choice.get("message")
    if message and (apart := reasoning.set_apart(message, finish_reason)) is not message:
        choice = {**choice, "message": apart}
    return choice
