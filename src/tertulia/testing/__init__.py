"""Test your agents with no model, key or network."""

from tertulia.testing.scripted import Call, ScriptedModel, ScriptError

__all__ = ["Call", "ScriptError", "ScriptedModel"]
