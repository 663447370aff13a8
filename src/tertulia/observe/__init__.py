"""Seeing what happened: logs and OpenTelemetry spans, both made from events."""

from tertulia.observe.spans import Tracing, instrument

__all__ = ["Tracing", "instrument"]
