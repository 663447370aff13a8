"""`TransformMessages`: what a model reads is a view of the history, and the history stays whole."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Protocol

from tertulia import _bridge, events
from tertulia.agents.scope import reply_context
from tertulia.context import limiters, rewriters
from tertulia.errors import ConfigError
from tertulia.messages import Json, copied

_HOOK = "process_all_messages_before_reply"
_OURS = (limiters.__name__, rewriters.__name__)  # their transforms change nothing in place, so need no copy


class MessageTransform(Protocol):
    """One step of `TransformMessages`."""

    def apply_transform(self, messages: list[Json]) -> list[Json]:
        """The messages as the model should read them."""

    def get_logs(self, pre_transform_messages: list[Json], post_transform_messages: list[Json]) -> tuple[str, bool]:
        """A line about what changed, and whether anything did."""


class TransformMessages:
    """Applies transforms in order before each reply. A leading system message is set aside.

    Args:
        transforms: The `MessageTransform`s.
        verbose: Give a notice when one has changed something.
    """

    def __init__(self, *, transforms: Iterable[MessageTransform] = (), verbose: bool = True) -> None:
        self._transforms, self._verbose = list(transforms), verbose
        for transform in self._transforms:
            if isinstance(transform, type) or not hasattr(transform, "apply_transform"):
                raise ConfigError(f"A transform is an object with apply_transform(messages), not {transform!r}.")

    def add_to_agent(self, agent: Any) -> None:
        """Shape what this agent's model reads from now on."""
        earlier = [getattr(hook, "__self__", None) for hook in agent.hook_lists[_HOOK]]
        is_first = not any(isinstance(owner, _Attachment) for owner in earlier)
        agent.register_hook(_HOOK, _Attachment(self._transform_messages, agent, is_first).hook)

    @_bridge.callback
    async def _transform_messages(self, messages: list[Json]) -> list[Json]:
        aside = 1 if messages and messages[0].get("role") == "system" else 0
        system, before = messages[:aside], messages[aside:]
        for transform in self._transforms:
            given = before if type(transform).__module__ in _OURS else copied(before)
            after = await _bridge.call(transform.apply_transform, given)
            if not isinstance(after, list):
                raise TypeError(f"{type(transform).__name__}.apply_transform must return a list, not {after!r}.")
            if self._verbose and not events.is_muted() and hasattr(transform, "get_logs"):
                text, had_effect = transform.get_logs(before, after)
                if had_effect:
                    events.emit(events.Notice(text))
            before = after
        return system + before


@dataclass
class _Attachment:
    transform: Callable[..., Any]
    agent: Any
    is_first: bool

    @_bridge.callback
    async def hook(self, messages: list[Json]) -> list[Json]:
        if self.is_first:  # so that no cut hides a TERMINATE, or breaks code that is about to run
            reply_context(self.agent).full_history = messages
        with events.muted_if(self.agent.silent):
            view: list[Json] = await _bridge.inline(self.transform, list(messages))
        return view

    hook.copies = True  # type: ignore[attr-defined]  # so the core need not copy the history for it
