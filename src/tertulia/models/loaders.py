"""Config lists from files and the environment."""

import json
import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from tertulia import secrets
from tertulia.errors import ConfigError
from tertulia.messages import Json
from tertulia.models.settings import with_own_changes

AZURE_API_VERSION = "2024-02-01"
"""The `api_version` of the Azure entries that `config_list_openai_aoai` makes."""
_CLASSIC_MODELS = ["gpt-4", "gpt-3.5-turbo"]
_EXAMPLE = '[{"model": "NAME", "api_key": "KEY"}]'


def config_list_from_json(
    env_or_file: str | Path, file_location: str | Path | None = "", filter_dict: Mapping[str, Any] | None = None
) -> list[Json]:
    """Load entries from a variable of that name, which holds JSON or a path, or else from a file of that name.

    Args:
        env_or_file: The name of the variable or the file.
        file_location: The folder in which to look for the file.
        filter_dict: Keep only the entries that match, as in `filter_config`.
    """
    name = str(env_or_file)
    value = os.environ.get(name, "").strip()
    if _looks_like_json(name):
        raise ConfigError(
            "config_list_from_json takes the name of a file or a variable. For JSON text, use json.loads."
        )
    if _looks_like_json(value):
        return filter_config(_parse(value, f"The variable {name}"), filter_dict)
    path = Path(value).expanduser() if value else Path(file_location or "", name).expanduser()
    if os.path.isfile(path):
        return filter_config(_parse(_read(path), str(path)), filter_dict)
    if value:  # it may be a key pasted in the wrong place, so it is not shown
        raise FileNotFoundError(f"The variable {name} holds neither JSON nor a file's path. Set it to {_EXAMPLE}.")
    raise FileNotFoundError(f"There is no variable {name} and no file {path.absolute()}. Create one with {_EXAMPLE}.")


def _looks_like_json(text: str) -> bool:
    return text.lstrip("\ufeff \t\r\n").startswith(("[", "{"))


def _read(path: Path) -> str:
    secrets.hide(path)
    raw = path.read_bytes()
    try:
        return raw.decode(json.detect_encoding(raw))
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def _parse(text: str, source: str) -> list[Json]:
    try:
        loaded = json.loads(text.lstrip("\ufeff"))
    except json.JSONDecodeError as error:  # not chained: the error holds the whole text, keys and all
        problem = f"{error.msg} at line {error.lineno}, column {error.colno}"
    else:
        entries = loaded.get("config_list", [loaded]) if isinstance(loaded, dict) else loaded
        if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
            raise ConfigError(f"{source} must hold a list of entries, like {_EXAMPLE}.")
        return [secrets.masked(entry) for entry in entries]
    raise ConfigError(
        f"{source} is not valid JSON: {problem}. Use straight double quotes, no comments and no trailing commas, "
        f"like {_EXAMPLE}."
    )


def filter_config(config_list: list[Json], filter_dict: Mapping[str, Any] | None, exclude: bool = False) -> list[Json]:
    """The entries that satisfy every key of the filter or, with `exclude`, none.

    Args:
        config_list: The entries.
        filter_dict: For each key of an entry, the value or values to accept. One shared tag is enough for `tags`.
        exclude: Keep the entries that match no key instead.
    """
    if not filter_dict:
        return config_list
    return [
        entry
        for entry in config_list
        if all(_overlap(entry.get(key), allowed) != exclude for key, allowed in filter_dict.items())
    ]


def _overlap(value: Any, allowed: Any) -> bool:
    def listed(item: Any) -> list[Any]:
        return list(item) if isinstance(item, Collection) and not isinstance(item, str) else [item]

    return any(item in listed(allowed) for item in listed(value))


def get_config_list(
    api_keys: list[str], base_urls: list[str] | None = None, api_type: str | None = None, api_version: str | None = None
) -> list[Json]:
    """One entry for each key that is not blank, with the URL in the same position.

    Args:
        api_keys: The keys.
        base_urls: One URL for each key.
        api_type: The provider of all of them.
        api_version: For Azure.
    """
    if base_urls is not None and len(base_urls) != len(api_keys):
        raise ConfigError(f"Each key needs one URL, but there are {len(api_keys)} keys and {len(base_urls)} URLs.")
    return [
        _entry(api_key=key, base_url=base_urls and base_urls[index], api_type=api_type, api_version=api_version)
        for index, key in enumerate(api_keys)
        if key.strip()
    ]


def _entry(**fields: Any) -> Json:
    entry: Json = secrets.masked({key: value.strip() for key, value in fields.items() if value})
    return entry


def config_list_openai_aoai(
    key_file_path: str | Path | None = ".",
    openai_api_key_file: str | None = "key_openai.txt",
    aoai_api_key_file: str | None = "key_aoai.txt",
    openai_api_base_file: str | None = "base_openai.txt",
    aoai_api_base_file: str | None = "base_aoai.txt",
    exclude: str | None = None,
) -> list[Json]:
    """Entries for OpenAI and then Azure, from files (or else variables) with one key or URL a line.

    Args:
        key_file_path: The folder of the files. With None, only the variables are read.
        openai_api_key_file: Stands in for `OPENAI_API_KEY`.
        aoai_api_key_file: Stands in for `AZURE_OPENAI_API_KEY`.
        openai_api_base_file: Stands in for `OPENAI_API_BASE`.
        aoai_api_base_file: Stands in for `AZURE_OPENAI_API_BASE`.
        exclude: "openai" or "aoai", to leave that provider out.
    """

    def lines(variable: str, file: str | None) -> list[str]:
        if key_file_path is not None and file and (path := Path(key_file_path, file)).is_file():
            os.environ[variable] = "\n".join(_read(path).split())
        return os.environ.get(variable, "").split()

    entries: list[Json] = []
    if exclude != "openai":
        keys, urls = lines("OPENAI_API_KEY", openai_api_key_file), lines("OPENAI_API_BASE", openai_api_base_file)
        entries += get_config_list(keys, urls if keys and urls else None)
    if exclude != "aoai":
        keys = lines("AZURE_OPENAI_API_KEY", aoai_api_key_file)
        urls = lines("AZURE_OPENAI_API_BASE", aoai_api_base_file)
        entries += get_config_list(keys, urls if keys and urls else None, "azure", AZURE_API_VERSION)
    return entries


def config_list_from_models(
    key_file_path: str | Path | None = ".",
    openai_api_key_file: str | None = "key_openai.txt",
    aoai_api_key_file: str | None = "key_aoai.txt",
    aoai_api_base_file: str | None = "base_aoai.txt",
    exclude: str | None = None,
    model_list: list[str] | None = None,
) -> list[Json]:
    """`config_list_openai_aoai`, once for each model.

    Args:
        key_file_path: The folder of the files. With None, only the variables are read.
        openai_api_key_file: Stands in for `OPENAI_API_KEY`.
        aoai_api_key_file: Stands in for `AZURE_OPENAI_API_KEY`.
        aoai_api_base_file: Stands in for `AZURE_OPENAI_API_BASE`.
        exclude: "openai" or "aoai", to leave that provider out.
        model_list: The models, in order of trial.
    """
    entries = config_list_openai_aoai(
        key_file_path, openai_api_key_file, aoai_api_key_file, aoai_api_base_file=aoai_api_base_file, exclude=exclude
    )
    return [{**entry, "model": model} for model in model_list for entry in entries] if model_list else entries


def config_list_gpt4_gpt35(*args: Any, **kwargs: Any) -> list[Json]:
    """`config_list_from_models` for gpt-4 and gpt-3.5-turbo."""
    return config_list_from_models(*args, **{**kwargs, "model_list": _CLASSIC_MODELS})


def config_list_from_dotenv(
    dotenv_file_path: str | Path | None = None,
    model_api_key_map: Mapping[str, str | Json] | None = None,
    filter_dict: Mapping[str, Any] | None = None,
) -> list[Json]:
    """Load a `.env` file, then make an entry for each model whose key variable is set.

    Args:
        dotenv_file_path: The file. By default, the nearest `.env` in or above the current folder.
        model_api_key_map: For each model, its key's variable, or its settings with that as `api_key_env_var`.
        filter_dict: Keep only the entries that match, as in `filter_config`.
    """
    from io import StringIO

    import dotenv

    path = Path(dotenv_file_path or dotenv.find_dotenv(usecwd=True))
    if path.is_file():
        dotenv.load_dotenv(stream=StringIO(_read(path), newline=None))
    entries = []
    wanted: dict[str, str | Json] = {**dict.fromkeys(_CLASSIC_MODELS, "OPENAI_API_KEY"), **(model_api_key_map or {})}
    for model, settings in wanted.items():
        fields = {"api_key_env_var": settings} if isinstance(settings, str) else dict(settings)
        variable = fields.pop("api_key_env_var", None)
        if key := os.environ.get(variable or "OPENAI_API_KEY", "").strip():
            entry = {"api_key": key, **fields} if variable else with_own_changes({"api_key": key}, fields)
            entries.append(secrets.masked({**entry, "model": model}))
    if not entries and dotenv_file_path and not path.is_file():
        raise FileNotFoundError(f"There is no file {path.absolute()}, and none of the key variables is set.")
    return filter_config(entries, filter_dict)
