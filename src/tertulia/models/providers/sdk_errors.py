"""The errors of each provider's own SDK, read as ours."""

import json
from contextlib import suppress

from tertulia.errors import ConfigError
from tertulia.messages import Json
from tertulia.models.failures import ProviderError, Unreachable

_SETUP = {
    "NoRegionError": 'Bedrock needs a region. Set AWS_REGION, or give the entry an "aws_region".',
    "MissingApiKeyError": "No credentials or project were found. The providers page of the docs lists the settings.",
}


def of_setup(error: Exception) -> ConfigError:
    return ConfigError(_SETUP.get(type(_causes(error)[0]).__name__, _said(error)))


def may_pass(failure: Exception) -> bool:
    """Whether a `translated` error is worth another try."""
    status = getattr(failure, "status_code", None) or 0
    return isinstance(failure, TimeoutError | Unreachable) or status in (408, 409, 429) or status >= 500


def _causes(error: BaseException) -> list[BaseException]:
    """The SDK's own error, and those that led to it."""
    found: list[BaseException] = []
    cause = getattr(error, "original_exception", None) or error
    while cause is not None and cause not in found:
        found.append(cause)
        cause = cause.__cause__
    return found


def translated(error: Exception) -> Exception:
    causes, said = _causes(error), _said(error)
    kinds = " ".join(kind.__name__ for cause in causes for kind in type(cause).__mro__)
    if status := _status(error):
        return ProviderError(said, 401 if "API key not valid" in said else status)  # Gemini says that with a 400
    if "Timeout" in kinds:
        return TimeoutError()
    if any(kind in kinds for kind in ("Connect", "TransportError", "ProtocolError", "NoResponse")):
        return Unreachable(f"{said.rstrip('.') or type(causes[0]).__name__}.")
    if "unexpected keyword" in said or "extra_forbidden" in said or "ParamValidationError" in kinds:
        return TypeError(f"llm_config has a setting that this provider lacks or cannot use: {said}")
    return ProviderError(said, 400 if "UnsupportedParameter" in kinds else None)


def _status(error: Exception) -> int | None:
    cause = _causes(error)[0]
    aws = _aws_metadata(cause).get("HTTPStatusCode")
    found = (getattr(error, "status_code", None), getattr(cause, "code", None), aws)
    return next((status for status in found if isinstance(status, int) and status >= 300), None)


def _aws_metadata(error: BaseException) -> Json:
    response = getattr(error, "response", None)
    return response.get("ResponseMetadata", {}) if isinstance(response, dict) else {}


def retry_after(error: Exception) -> float | None:
    cause = _causes(error)[0]
    holders = (cause, getattr(cause, "response", None))
    for headers in (_aws_metadata(cause).get("HTTPHeaders"), *(getattr(h, "headers", None) for h in holders)):
        with suppress(TypeError, KeyError, ValueError):
            if 0 <= (seconds := float(headers["retry-after"])) <= 60:  # type: ignore[index]
                return seconds
    return None


def _said(error: Exception) -> str:
    """The server's own sentence, without the SDK's wrapping."""
    cause = _causes(error)[0]
    body = getattr(cause, "body", None) or getattr(cause, "details", None) or getattr(cause, "error", None)
    with suppress(TypeError, ValueError):
        body = json.loads(body)  # type: ignore[arg-type]
    while isinstance(body, dict):
        body = body.get("error") or body.get("message")
    return body if isinstance(body, str) else str(cause)
