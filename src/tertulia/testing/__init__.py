"""Test your agents with no model, key or network."""

from tertulia.testing.recording import Divergence, record, replay
from tertulia.testing.scripted import Call, ScriptedModel, ScriptError

__all__ = ["Call", "Divergence", "ScriptError", "ScriptedModel", "record", "replay"]
