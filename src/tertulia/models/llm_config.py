"""`LLMConfig`, as AG2 classic programs write it."""

from contextvars import ContextVar
from pathlib import Path
from typing import Any, Self

from tertulia import secrets
from tertulia.errors import ConfigError
from tertulia.messages import Fields, Json, plain
from tertulia.models.loaders import config_list_from_json, filter_config
from tertulia.models.settings import PROVIDER_KEYS

_OF_AN_ENTRY = PROVIDER_KEYS - {"timeout"} | {"model", "tags", "price", "model_client_cls"}
_entered: ContextVar[tuple["LLMConfig", ...]] = ContextVar("entered_llm_configs", default=())


class _Current:
    """A property that can be read on the class."""

    def __get__(self, instance: object, owner: type["LLMConfig"]) -> "LLMConfig | None":
        return owner.get_current_llm_config()


class LLMConfig(Fields):
    """An llm_config made from entries and shared settings. It is a dict whose keys are attributes too.

    Inside `with llm_config:`, agents that are made without an llm_config take this one.

    Args:
        *configs: One entry for each model, in order of trial.
        config_list: Further entries.
        **settings: What the entries share. With no entries, `model` and its connection settings make one.
    """

    current = _Current()

    def __init__(self, *configs: Json, config_list: Json | list[Json] | None = None, **settings: Any) -> None:
        entries = [*configs, *([config_list] if isinstance(config_list, dict) else config_list or ())]
        if not entries and "model" in settings:
            entries = [{key: settings.pop(key) for key in _OF_AN_ENTRY & settings.keys()}]
        if not entries or not all(isinstance(entry, dict) for entry in entries):
            raise ConfigError('LLMConfig takes one dict for each model, like LLMConfig({"model": "NAME"}).')
        super().__init__(secrets.masked({key: value for key, value in settings.items() if value is not None}))
        self["config_list"] = [Fields(secrets.masked(entry)) for entry in entries]

    def __enter__(self) -> Self:
        _entered.set((*_entered.get(), self))
        return self

    def __exit__(self, *_: object) -> None:
        _entered.set(_entered.get()[:-1])

    @staticmethod
    def get_current_llm_config() -> "LLMConfig | None":
        """The config of the innermost `with` block in this thread or task, if there is one."""
        entered = _entered.get()
        return entered[-1] if entered else None

    @classmethod
    def from_json(
        cls,
        *,
        env: str | None = None,
        path: str | Path | None = None,
        file_location: str | None = None,
        filter_dict: Json | None = None,
        **settings: Any,
    ) -> Self:
        """Load the entries from JSON.

        Args:
            env: The variable that holds the JSON, or the path of a file with it.
            path: The file, instead of `env`.
            file_location: The folder of that file.
            filter_dict: Keep only the entries that match, as in `where`.
            **settings: What the entries share.
        """
        if (env is None) == (path is None):
            raise ConfigError("Give exactly one of env and path.")
        loaded = cls(config_list=config_list_from_json(env or str(path), file_location), **settings)
        return loaded.where(**filter_dict) if filter_dict else loaded

    def where(self, *, exclude: bool = False, **criteria: Any) -> Self:
        """The same settings, with only the entries that match.

        Args:
            exclude: Keep the entries that do not match instead.
            **criteria: For each key of an entry, the value or values to accept.
        """
        entries = filter_config(self["config_list"], criteria, exclude)
        if not entries:
            raise ConfigError(f"No entry is left after filtering by {', '.join(criteria)}.")
        return type(self)(**{**self, "config_list": entries})

    def model_dump(self) -> Json:
        """The config as ordinary dicts and lists."""
        dumped: Json = plain(self)
        return dumped

    def copy(self) -> Self:
        """A copy that shares no entry with this one."""
        return type(self)(**self)

    def __repr__(self) -> str:
        return f"LLMConfig({', '.join(f'{key}={value!r}' for key, value in self.items())})"
