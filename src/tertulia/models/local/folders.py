"""Which files in a folder or a repository make up a model, and whether they can be used."""

import json
import re
from fnmatch import fnmatch
from pathlib import Path

from tertulia.errors import ModelError
from tertulia.messages import Json

ARCHITECTURES = {"llama": "llama", "mistral": "llama", "qwen2": "qwen2", "qwen3": "qwen3"}
"""The hub's names for the architectures that can be converted, and llama.cpp's."""

INDEX = "model.safetensors.index.json"
SETTINGS = ["config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.*"]
SAFETENSORS = ["model.safetensors", "model*-of-*.safetensors", INDEX]
USE_GGUF = "Name a GGUF file or repository of an instruct model instead; the hub has one for most."

_PREFERRED = ("Q4_K_M", "Q4_0", "Q8_0", "gguf")  # the usual balance of size and quality first, and any last
_PART = re.compile(r"-\d{5}-of-(\d{5})(?=\.gguf$)")


def names_in(folder: Path) -> list[str]:
    """The files in a folder and one level below it, named as the hub would list them."""
    paths = [*folder.glob("*"), *folder.glob("*/*")]
    return [path.relative_to(folder).as_posix() for path in paths if path.is_file()]


def matching(names: list[str], patterns: list[str]) -> list[str]:
    """Those of `names` that are at the top level and fit one of `patterns`."""
    return [name for name in names if "/" not in name and any(fnmatch(name, pattern) for pattern in patterns)]


def gguf_names(names: list[str]) -> list[str]:
    """Those of `names` that hold a language model, and not a projector for images or calibration data."""
    return sorted(n for n in names if n.lower().endswith(".gguf") and not re.search(r"mmproj|imatrix\.gguf", n.lower()))


def choose_gguf(names: list[str], variant: str) -> list[str]:
    """The parts of the GGUF model whose name has the word `variant`, or without one of the preferred. May be empty."""
    for wanted in [variant] if variant else _PREFERRED:
        word = re.compile(rf"(?<![a-z0-9]){re.escape(wanted)}(?![a-z0-9_])", re.IGNORECASE)
        name = next(filter(word.search, gguf_names(names)), None)
        if name and (split := _PART.search(name)):
            return [_PART.sub(f"-{part + 1:05}-of-{split[1]}", name) for part in range(int(split[1]))]
        if name:
            return [name]
    return []


def weight_files(folder: Path) -> list[Path]:
    """The safetensors files that should hold the weights, whether or not they exist."""
    if (folder / INDEX).exists():
        return [folder / part for part in sorted(set(read_json(folder / INDEX)["weight_map"].values()))]
    return [folder / "model.safetensors"]


def check_settings(model: str, folder: Path) -> None:
    """Raise if the settings in `folder` show that its safetensors could not be converted, or could not chat."""
    for name in ("config.json", "tokenizer.json", "tokenizer_config.json"):
        if not (folder / name).exists():
            raise ModelError(f"{model} has no {name}. {USE_GGUF}")
    kind = read_json(folder / "config.json").get("model_type")
    if kind not in ARCHITECTURES:
        known = ", ".join(ARCHITECTURES)
        raise ModelError(f"{model} has the architecture {kind}, and safetensors load only for {known}. {USE_GGUF}")
    if not (any(folder.glob("chat_template.*")) or read_json(folder / "tokenizer_config.json").get("chat_template")):
        raise ModelError(f"{model} has no chat template, so it cannot hold a conversation. Name an instruct model.")


def read_json(path: Path) -> Json:
    """Read one of a model's settings files."""
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise ModelError(f"{path} cannot be read: {error}. Fetch the model again.") from error
