"""Which model a name means, and getting its files onto this machine."""

import json
import re
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path
from types import ModuleType
from typing import Any

from tertulia import events
from tertulia.errors import ModelError, require

DEFAULT = "Qwen/Qwen3-1.7B"
DEFAULT_MEMORY = 6e9
FALLBACK = "HuggingFaceTB/SmolLM2-135M-Instruct"

SETTINGS = ["config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.*"]
INDEX = "model.safetensors.index.json"
WEIGHTS = ["model.safetensors", "model*-of-*.safetensors", INDEX]
EXAMPLE = f"Name an instruct model with safetensors weights, such as {FALLBACK}."


def locate(model: str) -> tuple[str, Path]:
    """Return the name of the model to use and its folder, downloading it first if need be."""
    if model == "default":
        if not (obstacle := _obstacle_to_default()):
            try:
                return locate(DEFAULT)
            except ModelError as error:  # A network may pass the hub's small files and block its weights.
                obstacle = f"it could not be fetched ({error.__cause__ or error})"
        events.emit(events.Notice(f"Using {_fallback(obstacle)}"))
        model = FALLBACK
    folder = _folder(model) or _cached(model) or _download(model)
    _check_settings(model, folder)
    if not _has_weights(folder):
        raise ModelError(f"{model} lacks model.safetensors, or a part of it. {EXAMPLE}")
    return model, folder


def describe(model: str) -> str:
    """Say what a name would load and why, or why it would fail. No weights are downloaded."""
    try:
        if model == "default":
            if obstacle := _obstacle_to_default():
                return f"{_fallback(obstacle)} It is {_whereabouts(FALLBACK)}."
            return f"{DEFAULT}, the default embedded model, is {_whereabouts(DEFAULT)}."
        return f"{model} is {_whereabouts(model)}."
    except ModelError as error:
        return str(error)


def _whereabouts(model: str) -> str:
    if folder := _folder(model) or _cached(model):
        locate(model)
        return f"on disk in {folder}"
    if refusal := _refusal(model):
        raise _unavailable(model, refusal)
    return "on the hub, and will be downloaded at first use"


def _fallback(obstacle: str) -> str:
    return (
        f"{FALLBACK} in place of the default {DEFAULT}, because {obstacle}. "
        "This tiny model shows how a team runs, but its answers are often wrong; TERTULIA_MODEL names another."
    )


def _obstacle_to_default() -> str | None:
    if (free := _free_memory()) < DEFAULT_MEMORY:
        return f"that needs {DEFAULT_MEMORY / 1e9:.0f} GB of memory and {free / 1e9:.1f} GB is free"
    return None if _cached(DEFAULT) else _refusal(DEFAULT)


def _free_memory() -> int:
    import psutil

    free: int = psutil.virtual_memory().available
    with suppress(OSError, ValueError):  # In a container, psutil reports the host's memory.
        free = min(free, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return free


def _hub() -> ModuleType:
    return require("huggingface_hub", "local")


def _folder(model: str) -> Path | None:
    folder = Path(model).expanduser()
    if folder.is_dir():
        return folder.resolve()
    if folder.exists() or not re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", model):
        raise ModelError(f"{model} is neither a folder nor a hub name. Give the folder that holds config.json.")
    return None


def _cached(model: str) -> Path | None:
    with suppress(ValueError):  # A name that the hub's rules forbid; asking for it says so.
        config = _hub().try_to_load_from_cache(model, "config.json")
        if isinstance(config, str) and _has_weights(Path(config).parent):
            return Path(config).parent
    return None


def _has_weights(folder: Path) -> bool:
    if (folder / INDEX).exists():
        return all((folder / part).exists() for part in set(read_json(folder / INDEX)["weight_map"].values()))
    return (folder / "model.safetensors").exists()


def _refusal(model: str) -> str | None:
    """Ask the hub once, without the retries of a download, whether it serves this model."""
    hub = _hub()
    try:
        hub.get_hf_file_metadata(hub.hf_hub_url(model, "config.json"), timeout=5)
    except Exception as error:  # The hub's HTTP library, and so its errors, differ between versions.
        status = getattr(getattr(error, "response", None), "status_code", None)
        if status in (401, 404) or isinstance(error, ValueError):
            return "the hub has no such model, or shows it only to those with access"
        return f"the hub refused it (HTTP {status})" if status else f"the hub cannot be reached ({error})"
    return None


def _unavailable(model: str, cause: str) -> ModelError:
    return ModelError(
        f"{model} is not on this machine, and {cause}. "
        "Check the name and the connection, set HF_TOKEN for a gated model, or give a folder that holds the model."
    )


def _download(model: str) -> Path:
    if refusal := _refusal(model):
        raise _unavailable(model, refusal)
    hub = _hub()
    try:
        names = hub.list_repo_files(model)
        # Settings come first: an unusable model then costs no weights, and whole weights mean a whole download.
        for patterns in (SETTINGS, WEIGHTS):
            for name in names:  # One by one, as the hub's pool of threads would outlive a Ctrl-C.
                if any(fnmatch(name, pattern) for pattern in patterns) and "/" not in name:
                    folder = Path(hub.hf_hub_download(model, name)).parent
            _check_settings(model, folder)
    except ModelError:
        raise
    except Exception as error:
        raise ModelError(f"Downloading {model} failed: {error}. Check the connection and the disk space.") from error
    return folder


def _check_settings(model: str, folder: Path) -> None:
    for name in ("config.json", "tokenizer.json", "tokenizer_config.json"):
        if not (folder / name).exists():
            raise ModelError(f"{model} has no {name}. {EXAMPLE}")
    if not chat_template(folder):
        raise ModelError(f"{model} has no chat template, so it cannot hold a conversation. {EXAMPLE}")


def chat_template(folder: Path) -> str:
    apart = "".join(path.read_text("utf-8") for path in folder.glob("chat_template.*"))
    return apart or str(read_json(folder / "tokenizer_config.json").get("chat_template") or "")


def read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise ModelError(f"{path} cannot be read: {error}. Fetch the model again.") from error
