"""The errors of each vendor's own SDK, read as ours."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from tertulia.errors import ConfigError
from tertulia.messages import Json
from tertulia.models.failures import BrokenAnswer, ProviderError, error_in, refusal, unreachable

_SETUP = {
    "NoRegionError": 'Bedrock needs a region. Set AWS_REGION, or give the entry an "aws_region".',
    "MissingApiKeyError": "No credentials or project were found. The providers page of the docs lists the settings.",
}
_AWS_STREAM_STATUS = {"validationException": 400, "throttlingException": 429}


def of_setup(error: Exception) -> ConfigError:
    cause = _causes(error)[0]
    return ConfigError(_SETUP.get(type(cause).__name__, str(cause)))


@contextmanager
def as_ours() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise _translated(error) from None  # the SDK's error holds the request, and so the key


def _causes(error: BaseException) -> list[BaseException]:
    """The SDK's own error, and those that led to it."""
    found: list[BaseException] = []
    cause = getattr(error, "original_exception", None) or error
    while cause is not None and cause not in found:
        found.append(cause)
        cause = cause.__cause__
    return found


def _translated(error: Exception) -> Exception:
    causes = _causes(error)
    cause, body = causes[0], _body(causes[0])
    kinds = " ".join(kind.__name__ for one in causes for kind in type(one).__mro__)
    if isinstance(cause, BrokenAnswer):
        return BrokenAnswer(str(cause))
    if "EventStreamError" in kinds:
        return BrokenAnswer(str(cause), _AWS_STREAM_STATUS.get(_aws(cause).get("Error", {}).get("Code")))
    if status := _status(error):
        is_bad_key = "API key not valid" in str(cause)  # Gemini says that with a 400
        return refusal(401 if is_bad_key else status, body or str(cause), _headers(cause))
    if "Timeout" in kinds:
        return TimeoutError()
    if any(kind in kinds for kind in ("Connect", "TransportError", "ProtocolError", "NoResponse", "SSLError")):
        return unreachable(cause)
    if "unexpected keyword" in str(cause) or "extra_forbidden" in str(cause) or "ParamValidationError" in kinds:
        return TypeError(f"llm_config has a setting that this provider lacks or cannot use: {cause}")
    if isinstance(body, dict):
        return error_in(body)
    if any(kind in kinds for kind in ("JSONDecodeError", "UnknownApiResponseError", "ParserError")) or (
        "ValidationError" in kinds and "finish_reason" in str(cause)  # any-llm has no word for an "error" ending
    ):
        return BrokenAnswer(f"The answer could not be read: {cause}")
    return ProviderError(str(cause), 400 if "UnsupportedParameter" in kinds else None)


def _aws(error: BaseException) -> Json:
    response = getattr(error, "response", None)
    return response if isinstance(response, dict) else {}


def _status(error: Exception) -> int | None:
    cause = _causes(error)[0]
    aws = _aws(cause).get("ResponseMetadata", {}).get("HTTPStatusCode")
    found = (getattr(error, "status_code", None), getattr(cause, "code", None), aws)
    return next((status for status in found if isinstance(status, int) and status >= 300), None)


def _headers(error: BaseException) -> Mapping[str, str]:
    holders = (error, getattr(error, "response", None))
    found = [
        _aws(error).get("ResponseMetadata", {}).get("HTTPHeaders"),
        *(getattr(h, "headers", None) for h in holders),
    ]
    return next(filter(None, found), {})


def _body(error: BaseException) -> Any:
    """What the server sent, without the SDK's wrapping."""
    body = (
        getattr(error, "body", None) or getattr(error, "details", None) or _aws(error).get("Error", {}).get("Message")
    )
    return json.loads(body.model_dump_json()) if hasattr(body, "model_dump_json") else body
