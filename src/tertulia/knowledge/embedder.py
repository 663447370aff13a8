"""Text to vectors, by an ONNX model or by the user's function."""

import base64
import os
import threading
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from tertulia.context.tokens import count_token
from tertulia.errors import ConfigError, MissingExtra, ModelError, require
from tertulia.knowledge.store import Vector

DEFAULT = "all-MiniLM-L6-v2"
_PROBE = "Seven ferries left the harbour before the library opened."

# By process too: a forked child lacks a model's threads, so it can neither use nor free its parent's.
_models: dict[tuple[str, int], Any] = {}
_loading = threading.Lock()


def numpy() -> Any:
    return require("numpy", "knowledge")


class Embedder:
    """`model` is a name, a folder, or a function from a list of texts to their vectors. Nothing loads until use.

    `window` is how many tokens the model reads well: MiniLM was trained on 256.
    """

    def __init__(self, model: str | Callable[[list[str]], Any] = DEFAULT, window: int = 256) -> None:
        self._function = model if callable(model) else None
        self.name = name_of(model) if callable(model) else os.fspath(model).removeprefix("sentence-transformers/")
        self.window = window

    def embed(self, texts: Sequence[str]) -> Vector:
        np = numpy()
        # One at a time needs no padding, and is no slower on a CPU.
        made = self._function(list(texts)) if self._function else list(_model(self.name).embed(texts, batch_size=1))
        rows = np.asarray(made, dtype=np.float32)
        if rows.ndim != 2 or len(rows) != len(texts) or not np.isfinite(rows).all():
            raise ConfigError(f"{self.name} must give one list of finite numbers for each text in a list.")
        return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)

    def count(self, text: str) -> int:
        return count_token(text) if self._function else int(_model(self.name).token_count(text)) - 2

    @cached_property
    def fingerprint(self) -> str:
        """What it makes of a fixed sentence, folded small. A name would miss a function whose model has changed."""
        vector = self.embed([_PROBE])[0]
        return packed(numpy().array([len(vector), *(vector[start::16].sum() for start in range(16))]))

    def matches(self, fingerprint: str) -> bool:
        ours, theirs = unpacked(self.fingerprint), unpacked(fingerprint)
        # Hosted models, and other processors, vary a little from call to call.
        return ours.shape == theirs.shape and bool(numpy().linalg.norm(ours - theirs) < 0.05)


def name_of(function: Callable[..., Any]) -> str:
    return str(getattr(function, "__qualname__", type(function).__qualname__))


def packed(vector: Vector) -> str:
    return base64.b64encode(vector.astype("<f4").tobytes()).decode()


def unpacked(text: str) -> Vector:
    return numpy().frombuffer(base64.b64decode(text), "<f4")


def _model(name: str) -> Any:
    key = name, os.getpid()
    with _loading:
        if key not in _models:
            try:
                _models[key] = _load(name)
            except MissingExtra:
                raise
            except Exception as error:  # fastembed, the hub and the ONNX runtime each have their own
                raise ModelError(
                    f"The embedding model {name} cannot be loaded: {error} Check the name and the connection, "
                    "or give a folder that holds onnx/model.onnx, or an embedding function."
                ) from error
        return _models[key]


def _load(name: str) -> Any:
    loader = require("fastembed", "knowledge").TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType
    from huggingface_hub.constants import HF_HUB_CACHE

    folder = str(Path(name).expanduser().resolve()) if Path(name).expanduser().is_dir() else None
    repository = name if "/" in name else f"Xenova/{name}"  # who keeps ONNX builds of the sentence-transformers
    if repository.lower() not in {model["model"].lower() for model in loader.list_supported_models()}:
        loader.add_custom_model(repository, PoolingType.MEAN, True, ModelSource(hf=repository), dim=0)
    return loader(repository, cache_dir=HF_HUB_CACHE, specific_model_path=folder)
