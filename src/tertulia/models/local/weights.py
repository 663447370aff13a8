"""Which model a name means, and getting it onto this machine as a GGUF file."""

import hashlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from tertulia import events
from tertulia.errors import ModelError, require
from tertulia.models.local import folders, hub
from tertulia.models.local.server import free_memory

T = TypeVar("T")

DEFAULTS = {
    "Qwen/Qwen3-1.7B": 2.5e9,
    "HuggingFaceTB/SmolLM2-1.7B-Instruct": 2.5e9,
    "HuggingFaceTB/SmolLM2-360M-Instruct": 0.9e9,
    "HuggingFaceTB/SmolLM2-135M-Instruct": 0,
}
"""The default model and its fallbacks, best first, with the bytes of memory that each needs."""

_SMALL = 2e9  # bytes of safetensors, or about a billion parameters
_HUB_NAME = re.compile(r"((?:\w[\w.-]*/)?\w[\w.-]*)(?::([\w./-]+))?")


def locate(model: str) -> tuple[str, Path]:
    """Return the name of the model to use and its GGUF file, after any download and conversion."""
    if model == "default":
        found, fallback = _best_default(locate)
        if fallback:
            events.emit(events.Notice(f"Using {fallback}"))
        return found
    source = _on_disk(model) or _download(model)
    return model, _converted(model, source) if source.is_dir() else source


def describe(model: str) -> str:
    """Say what a name would load and why. No weights are downloaded.

    Args:
        model: A name on the hub, a path, or `default`.

    Raises:
        ModelError: It could not be loaded.
    """
    if model == "default":
        whereabouts, fallback = _best_default(describe)
        return f"{fallback}\n{whereabouts}" if fallback else f"The default embedded model, {whereabouts}"
    if source := _on_disk(model):
        return f"{model} is on disk in {source}."
    _files_to_fetch(model)
    return f"{model} is on the hub, and will be downloaded at first use."


def _best_default(attempt: Callable[[str], T]) -> tuple[T, str | None]:
    """The result of `attempt` for the best model that fits and can be had and, if that is a fallback, why."""
    obstacles = {}
    free = free_memory()
    for model, memory in DEFAULTS.items():
        if free < memory:
            obstacles[model] = f"it needs {memory / 1e9:.1f} GB of memory and {free / 1e9:.1f} GB is free"
            continue
        try:
            result = attempt(model)
        except hub.Unavailable as error:
            obstacles[model] = error.reason
            continue
        if not obstacles:
            return result, None
        warning = " So small a model shows how a team runs, but its answers are often wrong." if memory < 1e9 else ""
        return result, f"{model} in place of {_listed(obstacles)}.{warning} TERTULIA_MODEL names another."
    fix = "Check the connection, or set TERTULIA_MODEL to local: and the path of a GGUF file"
    raise ModelError(f"No embedded model can be used: not {_listed(obstacles)}. {fix}.")


def _listed(obstacles: dict[str, str]) -> str:
    return "; or ".join(f"{model}, because {reason}" for model, reason in obstacles.items())


def _on_disk(model: str) -> Path | None:
    """The model's GGUF file or its folder of safetensors, if the whole of it is here."""
    path = Path(model).expanduser().absolute()
    if path.is_file() and path.suffix.lower() == ".gguf":
        return path
    if path.is_dir():
        if source := _in_folder(model, path, ""):
            return source
        raise ModelError(f"{model} holds neither a GGUF file nor model.safetensors, or lacks a part of it.")
    repository, variant = _hub_name(model)
    folder = hub.cached_folder(repository)
    return _in_folder(model, folder, variant) if folder else None


def _in_folder(model: str, folder: Path, variant: str) -> Path | None:
    if not variant and all(part.exists() for part in folders.weight_files(folder)):
        folders.check_settings(model, folder)
        return folder
    parts = [folder / name for name in folders.choose_gguf(folders.names_in(folder), variant)]
    return parts[0] if parts and all(part.exists() for part in parts) else None


def _hub_name(model: str) -> tuple[str, str]:
    """Split `owner/repository:variant`."""
    name = _HUB_NAME.fullmatch(model)
    if name is None or name[1].lower().endswith(".gguf") or Path(model).exists():
        raise ModelError(f"{model} is not a GGUF file, a folder or a name on the hub. Check the path.")
    return name[1], name[2] or ""


def _files_to_fetch(model: str) -> list[str]:
    """Ask the hub for the files of the model's weights. GGUF comes first, as the smaller download."""
    repository, variant = _hub_name(model)
    names = hub.file_names(repository)
    if parts := folders.choose_gguf(names, variant):
        return parts
    if variant:
        offered = ", ".join(folders.gguf_names(names)) or "none"
        raise ModelError(f"{repository} has no GGUF file named with {variant}. It has: {offered}.")
    safetensors, settings = folders.matching(names, folders.SAFETENSORS), folders.matching(names, folders.SETTINGS)
    if not (safetensors and settings):
        raise ModelError(f"{model} has neither GGUF files nor safetensors with their settings. {folders.USE_GGUF}")
    # Settings come first: an unusable model then costs no weights, and whole weights mean a whole download.
    folders.check_settings(model, hub.download(repository, settings))
    return safetensors


def _download(model: str) -> Path:
    repository, _ = _hub_name(model)
    names = _files_to_fetch(model)
    events.emit(events.Notice(f"Downloading {model}, which is done only once."))
    folder = hub.download(repository, names)
    return folder / names[0] if folders.gguf_names(names) else folder


def _converted(model: str, folder: Path) -> Path:
    """The GGUF file made from a folder of safetensors. It is made again when a file there changes."""
    settings = [folder / name for name in sorted(folders.matching(folders.names_in(folder), folders.SETTINGS))]
    versions = [(file.stat().st_size, file.stat().st_mtime_ns) for file in (*settings, *folders.weight_files(folder))]
    stem = _digest(folder.resolve())
    target = hub.conversions_folder() / f"{stem}-{_digest(versions)}.gguf"
    if not target.exists():
        with require("filelock", "local").FileLock(target.with_name(f"{stem}.lock")):
            if not target.exists():  # Another process may have made it meanwhile.
                for outdated in target.parent.glob(f"{stem}-*"):
                    outdated.unlink()
                _convert(model, folder, target)
    return target


def _convert(model: str, folder: Path, target: Path) -> None:
    require("gguf", "local")
    from tertulia.models.local.convert import convert

    size = sum(file.stat().st_size for file in folders.weight_files(folder))
    quantization = "Q8_0" if size < _SMALL else "Q4_0"  # A small model has no precision to spare.
    unfinished = target.with_suffix(".part")
    progress = require("huggingface_hub.utils", "local").tqdm
    try:
        with progress(desc="Converting to GGUF, once", total=size, unit="B", unit_scale=True, disable=None) as bar:
            convert(folder, unfinished, quantization, bar.update)
        unfinished.replace(target)
    except OSError as error:
        raise ModelError(f"{model} cannot be converted: {error}. Free some disk space, or set HF_HOME.") from error
    except ModelError as error:
        raise ModelError(f"{model} cannot be converted: {error}. {folders.USE_GGUF}") from error
    except (ValueError, LookupError, TypeError) as error:
        raise ModelError(f"{model} is damaged or incomplete ({error!r}). Fetch it again.") from error
    finally:
        unfinished.unlink(missing_ok=True)


def _digest(value: object) -> str:
    return hashlib.sha256(str(value).encode()).hexdigest()[:16]
