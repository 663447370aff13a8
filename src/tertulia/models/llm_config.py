"""`LLMConfig`, as AG2 classic programs write it."""

from pathlib import Path
from typing import Any, Self

from tertulia import secrets
from tertulia.errors import ConfigError
from tertulia.messages import Fields, Json, plain
from tertulia.models.loaders import config_list_from_json, filter_config
from tertulia.models.settings import PROVIDER_KEYS

_OF_AN_ENTRY = PROVIDER_KEYS - {"timeout"} | {"model", "tags", "price", "model_client_cls"}


class LLMConfig(Fields):
    """An llm_config made from entries and shared settings. It is a dict whose keys are attributes too."""

    def __init__(self, *configs: Json, config_list: Json | list[Json] | None = None, **settings: Any) -> None:
        entries = [*configs, *([config_list] if isinstance(config_list, dict) else config_list or ())]
        if not entries and "model" in settings:
            entries = [{key: settings.pop(key) for key in _OF_AN_ENTRY & settings.keys()}]
        if not entries or not all(isinstance(entry, dict) for entry in entries):
            raise ConfigError('LLMConfig takes one dict for each model, like LLMConfig({"model": "NAME"}).')
        super().__init__(secrets.masked({key: value for key, value in settings.items() if value is not None}))
        self["config_list"] = [Fields(secrets.masked(entry)) for entry in entries]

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
        if (env is None) == (path is None):
            raise ConfigError("Give exactly one of env and path.")
        loaded = cls(config_list=config_list_from_json(env or str(path), file_location), **settings)
        return loaded.where(**filter_dict) if filter_dict else loaded

    def where(self, *, exclude: bool = False, **criteria: Any) -> Self:
        """The same settings, with only the entries that match."""
        entries = filter_config(self["config_list"], criteria, exclude)
        if not entries:
            raise ConfigError(f"No entry is left after filtering by {', '.join(criteria)}.")
        return type(self)(**{**self, "config_list": entries})

    def model_dump(self) -> Json:
        dumped: Json = plain(self)
        return dumped

    def copy(self) -> Self:
        return type(self)(**self)

    def __repr__(self) -> str:
        return f"LLMConfig({', '.join(f'{key}={value!r}' for key, value in self.items())})"
