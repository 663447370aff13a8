"""Text to vectors, by an ONNX model or by the user's function."""

import base64
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

from tertulia.context.tokens import count_token
from tertulia.errors import ConfigError, MissingExtra, ModelError, require
from tertulia.knowledge.store import Vector

DEFAULT = "paraphrase-multilingual-MiniLM-L12-v2"
FORMER_DEFAULT = "all-MiniLM-L6-v2"  # which made most indexes of format 1
BATCH = 32
_DEFAULT_REVISION = "e8f8c211226b894fcb81acc59f3b34ba3efd5f42"  # with which a cached model loads offline
_FORMER_FINGERPRINT = "AADAQ9L/zD5IRgi8R2yNvSrDyj58/SI+qPzhviiXJj4ALKA75NYTvuCr3jzK5Dw+G5JcPg7rh77xKGK+y+6rvTqwmj0="
_PROBE = "Seven ferries left the harbour before the library opened."


class _Model(Protocol):
    """Each call uses one core. ONNX Runtime's own threads spin while they wait, which multiplies the CPU time."""

    def embed(self, text: str) -> Vector: ...

    def count(self, text: str) -> int: ...


_models: dict[str, _Model] = {}
_loading = threading.Lock()


def numpy() -> Any:
    return require("numpy", "knowledge")


class Embedder:
    """Turns texts into vectors. Nothing loads until it is used.

    Args:
        model: The name of a fastembed model or of a mean-pooled ONNX model on Hugging Face; a folder that holds
            `onnx/model.onnx`, or a sentence-transformers BERT model; or a function from a list of texts to vectors.
        window: The most tokens in a chunk.
    """

    def __init__(self, model: str | Callable[[list[str]], Any] = DEFAULT, window: int = 256) -> None:
        self._function = model if callable(model) else None
        self.name = name_of(model) if callable(model) else os.fspath(model).removeprefix("sentence-transformers/")
        self.window = window

    @property
    def is_default(self) -> bool:
        """Whether this is the model that is used when none is named."""
        return self.name == DEFAULT

    def embed(self, texts: Sequence[str]) -> Vector:
        """A matrix with a row of length 1 for each text."""
        np = numpy()
        made = self._function(list(texts)) if self._function else _on_all_cores(_model(self.name).embed, texts)
        rows = np.asarray(made, dtype=np.float32)
        if rows.ndim != 2 or len(rows) != len(texts) or not np.isfinite(rows).all():
            raise ConfigError(f"{self.name} must give one list of finite numbers for each text in a list.")
        return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)

    def count(self, text: str) -> int:
        """The tokens in a text. For a function, whose tokenizer is unknown, an estimate."""
        return count_token(text) if self._function else _model(self.name).count(text)

    @cached_property
    def fingerprint(self) -> str:
        """What it makes of a fixed sentence, folded small. A name would miss a function whose model has changed."""
        vector = self.embed([_PROBE])[0]
        return packed(numpy().array([len(vector), *(vector[start::16].sum() for start in range(16))]))

    def matches(self, fingerprint: str) -> bool:
        """Whether the embedder that had this fingerprint makes the same vectors."""
        return _are_alike(self.fingerprint, fingerprint)


def is_former_default(fingerprint: str) -> bool:
    return _are_alike(_FORMER_FINGERPRINT, fingerprint)


def _are_alike(first: str, second: str) -> bool:
    ours, theirs = unpacked(first), unpacked(second)
    # Hosted models, and other processors, vary a little from call to call.
    return ours.shape == theirs.shape and bool(numpy().linalg.norm(ours - theirs) < 0.2)


def name_of(function: Callable[..., Any]) -> str:
    return str(getattr(function, "__qualname__", type(function).__qualname__))


def packed(vector: Vector) -> str:
    return base64.b64encode(vector.astype("<f4").tobytes()).decode()


def unpacked(text: str) -> Vector:
    return numpy().frombuffer(base64.b64decode(text), "<f4")


def _on_all_cores(embed: Callable[[str], Vector], texts: Sequence[str]) -> list[Vector]:
    """One text at a time, which needs no padding."""
    setting = os.environ.get("OMP_NUM_THREADS", "")
    cores = int(setting) if setting.isdigit() else min(os.cpu_count() or 1, 8)
    if min(cores, len(texts)) <= 1:
        return list(map(embed, texts))
    with ThreadPoolExecutor(cores) as pool:
        return list(pool.map(embed, texts))


def _model(name: str) -> _Model:
    with _loading:
        if name not in _models:
            try:
                _models[name] = _load(name)
            except MissingExtra:
                raise
            except Exception as error:  # fastembed, the hub and the ONNX runtime each have their own
                raise ModelError(
                    f"The embedding model {name} cannot be loaded: {error} Check the name and the connection, "
                    "or give a folder that holds the model, or an embedding function."
                ) from error
        return _models[name]


def _load(name: str) -> _Model:
    folder = Path(name).expanduser().resolve()
    has_weights_only = (folder / "model.safetensors").is_file() and not (folder / "onnx/model.onnx").is_file()
    if name != DEFAULT and not has_weights_only:
        return _FastEmbed(name, str(folder) if folder.is_dir() else None)
    bert = require("tertulia.knowledge.bert", "knowledge")
    if not has_weights_only:
        download = require("huggingface_hub", "knowledge").hf_hub_download
        paths = [download(f"sentence-transformers/{name}", file, revision=_DEFAULT_REVISION) for file in bert.FILES]
        folder = Path(paths[0]).parent
    model: _Model = bert.Bert(folder)
    return model


class _FastEmbed:
    def __init__(self, name: str, folder: str | None) -> None:
        loader = require("fastembed", "knowledge").TextEmbedding
        from fastembed.common.model_description import ModelSource, PoolingType
        from huggingface_hub.constants import HF_HUB_CACHE

        repository = name if "/" in name else f"Xenova/{name}"  # who keeps ONNX builds of the sentence-transformers
        if repository.lower() not in {model["model"].lower() for model in loader.list_supported_models()}:
            loader.add_custom_model(repository, PoolingType.MEAN, True, ModelSource(hf=repository), dim=0)
        self._model = loader(repository, cache_dir=HF_HUB_CACHE, specific_model_path=folder, threads=1)

    def embed(self, text: str) -> Vector:
        return next(iter(self._model.embed([text])))

    def count(self, text: str) -> int:
        return int(self._model.token_count(text)) - 2
