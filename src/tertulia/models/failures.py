"""Failed calls: which are worth another try, and one clear message with the entry, the cause, the fix and no secret."""

import json
import os
import re
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from tertulia.errors import ConfigError, ContextOverflow, ModelError
from tertulia.messages import Json
from tertulia.models.overflow import share_that_fits
from tertulia.secrets import known, redacted, secrets_in

_ADVICE = {
    401: "The key was refused. Check api_key, or the provider's key variable.",
    403: "The key may not use this model. Check api_key and model.",
    404: "Nothing is served under that name. Check model (on Azure, the deployment) and base_url, which usually ends in /v1.",  # noqa: E501
    405: "That is not a model API. Check base_url, which usually ends in /v1.",
    429: "The rate limit or the quota is used up. Wait, raise max_retries, or add another entry to config_list.",
}
_TOO_LONG = "The system message, the task and the last turn alone are too long. Shorten them, or lower max_tokens."
_UNTRUSTED = "If its certificate comes from an authority of your own, set SSL_CERT_FILE to that authority's file."

_READ_BY_PROVIDERS = re.compile(r".*_API_KEY|AWS_(SECRET|SESSION|BEARER|ACCESS)_.*|ANTHROPIC_AUTH_TOKEN")
_FILTER_CODES = ("content_filter", "content_policy_violation", "invalid_prompt")
_STATUS_OF_KIND = {
    "invalid_request_error": 400, "context_length_exceeded": 400, "authentication_error": 401,
    "rate_limit_error": 429, "rate_limit_exceeded": 429, "insufficient_quota": 429, "server_error": 500,
    "api_error": 500, "overloaded_error": 529, **dict.fromkeys(_FILTER_CODES, 400),
}  # fmt: skip


class ProviderError(ModelError):
    """A provider refused a request, or failed at it."""

    def __init__(
        self,
        message: str,
        status_code: int | None = None,
        code: str | None = None,
        *,
        body: Any = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(message)
        self.status_code, self.code, self.body = status_code, code, body
        self.headers = headers  # in lower case; None unless the status was an HTTP response's own
        self.advice = ""  # replaces the usual advice for its status


class Unreachable(ProviderError):
    """The connection failed."""


class Untrusted(Unreachable):
    """The server's certificate was not accepted."""


class BrokenAnswer(ProviderError):
    """An answer began well and then broke off, held an error or could not be read."""


def refusal(status: int, body: Any, headers: Mapping[str, str] | None = None) -> ProviderError:
    """The error for an HTTP status and its body, as JSON data or as text."""
    error = _error_object(body)
    code = error.get("code") if isinstance(error, dict) else None
    lower_case = {name.lower(): value for name, value in (headers or {}).items()}
    return ProviderError(
        reason_in(error), status, code if isinstance(code, str) else None, body=error, headers=lower_case
    )


def unreachable(error: BaseException) -> Unreachable:
    """The error for an SDK's failed connection, in the words of the cause beneath its wrappings."""
    said, seen = type(error).__name__, set()
    cause: BaseException | None = error
    while cause is not None and id(cause) not in seen:
        seen.add(id(cause))
        said = str(cause) or said
        if isinstance(cause, OSError) and type(cause).__module__ in ("builtins", "ssl", "socket"):
            break
        cause = cause.__cause__ or (None if cause.__suppress_context__ else cause.__context__)
    return Untrusted(said) if "certificate" in said.lower() else Unreachable(said)


def error_in(answer: Json) -> BrokenAnswer:
    """The error that came inside a 200, with the status that it should have had."""
    error = _error_object(answer)
    fields = error if isinstance(error, dict) else {}
    kinds = [str(fields.get(key)) for key in ("code", "status_code", "status", "type")]
    statuses = (int(kind) if re.fullmatch(r"[45]\d\d", kind) else _STATUS_OF_KIND.get(kind) for kind in kinds)
    code = fields.get("code")
    status = next(filter(None, statuses), None)
    return BrokenAnswer(reason_in(error), status, code if isinstance(code, str) else None, body=error)


def _error_object(body: Any) -> Any:
    if isinstance(body, str | bytes):
        try:
            body = json.loads(body)
        except (ValueError, RecursionError):
            return body.decode(errors="replace") if isinstance(body, bytes) else body
    if isinstance(body, list) and body:  # as Gemini's OpenAI-compatible endpoint has it
        body = body[0]
    return body.get("error") or body if isinstance(body, dict) else body


def reason_in(error: Any) -> str:
    """The server's own sentence. OpenRouter's says only that a provider failed, and has that provider's beside it."""
    if not isinstance(error, dict):
        return str(error)
    said = str(error.get("message") or error.get("detail") or error)
    upstream = error["metadata"].get("raw") if isinstance(error.get("metadata"), dict) else None
    return f"{said}: {upstream}" if upstream else said


def is_model_failure(error: BaseException) -> bool:
    """Whether the next entry of a config list may do better."""
    sdk = sys.modules.get("openai")
    return isinstance(error, ModelError | TimeoutError) or (sdk is not None and isinstance(error, sdk.APIError))


def is_filtered(error: BaseException) -> bool:
    """Whether a content filter refused the request."""
    return getattr(error, "code", None) in _FILTER_CODES


def is_transient(error: BaseException) -> bool:
    """Whether the same request may succeed a moment later."""
    if not isinstance(error, ProviderError):
        return isinstance(error, TimeoutError)
    is_final = error.code == "insufficient_quota" or (error.headers or {}).get("x-should-retry") == "false"
    if is_final or share_that_fits(error) or isinstance(error, Untrusted):
        return False
    if error.status_code is None:
        return isinstance(error, Unreachable | BrokenAnswer)
    return error.status_code in (408, 409, 429) or error.status_code >= 500


def asked_delay(error: BaseException) -> float | None:
    """The seconds that the server asks us to wait before another try."""
    from email.utils import parsedate_to_datetime

    headers = getattr(error, "headers", None) or {}
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if (seconds := float(headers[name]) / per_second) >= 0:
                return seconds
    with suppress(KeyError, ValueError):
        return max(0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    in_body = re.search(r"retryDelay\W+(\d+(?:\.\d+)?)s", str(getattr(error, "body", None)))  # Gemini
    return float(in_body[1]) if in_body else None


def explained(error: Exception, entry: str, settings: Json) -> Exception:
    """The same error, reworded to name the entry and the fix, and with no key in it."""
    if not is_model_failure(error) and not isinstance(error, ConfigError):
        return error
    if isinstance(error, TimeoutError):
        return TimeoutError(f"{entry} did not answer in time. Check base_url, or raise timeout.")
    # What a provider was sent is secret whatever it looks like.
    exported = (value.strip() for name, value in os.environ.items() if _READ_BY_PROVIDERS.fullmatch(name))
    keys = known([*secrets_in(settings), *exported])
    error.args = (_wording(error, entry, redacted(str(error), keys)[:600], settings.get("model") or ""),)
    for attribute in vars(error).keys() & {"body", "message"}:  # a custom client may raise the SDK's errors
        setattr(error, attribute, redacted(getattr(error, attribute), keys))
    return error


def _wording(error: Exception, entry: str, said: str, model: str) -> str:
    from tertulia.models import retired

    status, own_advice = getattr(error, "status_code", None), getattr(error, "advice", "")
    if isinstance(error, Unreachable):
        advice = _UNTRUSTED if isinstance(error, Untrusted) else "Check base_url, and that the server is running."
        return f"{entry} could not be reached: {said.rstrip('.')}. {advice}"
    if isinstance(error, ContextOverflow) or share_that_fits(error):
        return f"{entry}: {_TOO_LONG} ({said}) {own_advice}".rstrip()
    if not status:
        return f"{entry}: {said}"
    advice = own_advice or retired.advice(model, status, said) or _ADVICE.get(status, "")
    if (delay := asked_delay(error)) and delay >= 1:
        advice += f" The server asks for a wait of {delay:.0f} s."
    return " ".join(filter(None, [f"{entry} answered {status}.", advice.strip(), f"It said: {said}"]))
