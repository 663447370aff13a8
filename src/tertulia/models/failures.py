"""One clear message for a failed call: which entry, what went wrong, what to do, and no secret."""

import os
import re
import sys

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

_READ_BY_PROVIDERS = re.compile(r".*_API_KEY|AWS_(SECRET|SESSION|BEARER|ACCESS)_.*|ANTHROPIC_AUTH_TOKEN")


class ProviderError(ModelError):
    """A failure of any provider but OpenAI's chat API, whose SDK's errors are raised as they are."""

    def __init__(self, message: str, status_code: int | None = None, code: str | None = None) -> None:
        super().__init__(message)
        self.status_code, self.code = status_code, code


class Unreachable(ProviderError):
    """The connection failed or broke off."""


def is_model_failure(error: BaseException) -> bool:
    """Whether the next entry of a config list may do better."""
    sdk = sys.modules.get("openai")
    return isinstance(error, ModelError | TimeoutError) or (sdk is not None and isinstance(error, sdk.APIError))


def explained(error: Exception, entry: str, settings: Json) -> Exception:
    """The error to raise instead. It keeps the SDK's class, which programs catch."""
    if not is_model_failure(error) and not isinstance(error, ConfigError):
        return error
    cause = getattr(error.__cause__, "__cause__", None)
    if type(error).__name__ == "APITimeoutError" and isinstance(cause, OSError) and not isinstance(cause, TimeoutError):
        # The SDK's aiohttp transport calls any failure to connect a timeout.
        error = sys.modules["openai"].APIConnectionError(request=vars(error)["request"])
    # What a provider was sent is secret whatever it looks like.
    exported = (value.strip() for name, value in os.environ.items() if _READ_BY_PROVIDERS.fullmatch(name))
    keys = known([*secrets_in(settings), *exported])
    kind, status, body = type(error).__name__, getattr(error, "status_code", None), getattr(error, "body", None)
    if kind == "APITimeoutError" or isinstance(error, TimeoutError):
        return TimeoutError(f"{entry} did not answer in time. Check base_url, or raise timeout.")
    own_words = body.get("message") if isinstance(body, dict) else None
    said = redacted(str(own_words or error), keys)[:600]
    if kind == "APIConnectionError" or isinstance(error, Unreachable):
        text = f"{entry} could not be reached: {said} Check base_url, and that the server is running."
    elif isinstance(error, ContextOverflow) or share_that_fits(error):
        text = f"{entry}: {_TOO_LONG} ({said})"
    elif status:
        text = f"{entry} answered {status}. {_ADVICE.get(status, '')} It said: {said}".replace("  ", " ")
    else:
        text = f"{entry}: {said}"
    error.args = (text,)
    if hasattr(error, "message"):
        vars(error).update(message=text, body=redacted(body, keys))
    return error
