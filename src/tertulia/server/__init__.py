"""A team behind an HTTP API and a web page."""

from tertulia.errors import require

for _package in ("fastapi", "sse_starlette", "prometheus_client"):
    require(_package, "server")

from tertulia.runtime.callers import Caller  # noqa: E402
from tertulia.server.app import create_app  # noqa: E402
from tertulia.store.limits import Limits  # noqa: E402

__all__ = ["Caller", "Limits", "create_app"]
