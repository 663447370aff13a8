"""Seeing what happened: logs and OpenTelemetry spans, both made from events."""

from typing import TYPE_CHECKING

from tertulia import _lazy
from tertulia.observe.spans import Tracing, instrument

if TYPE_CHECKING:
    from tertulia.classic import runtime_logging
else:
    __getattr__ = _lazy.exports(__name__, {"runtime_logging": "tertulia.classic.runtime_logging"})

__all__ = ["Tracing", "instrument", "runtime_logging"]
