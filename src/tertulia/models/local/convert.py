"""Turning a folder of safetensors weights into a GGUF file, the only format that llama.cpp reads."""

import json
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Format
from numpy.typing import NDArray

from tertulia.errors import ModelError
from tertulia.messages import Json
from tertulia.models.local import vocabulary
from tertulia.models.local.folders import ARCHITECTURES, read_json, weight_files

Floats = NDArray[np.float32]

_STORED_AS = {"F32": "<f4", "F16": "<f2", "BF16": "<u2"}  # numpy has no bfloat16
_VALUES_AT_ONCE = 2**17  # few enough to stay in the processor's cache


@dataclass
class Tensor:
    """Weights in a safetensors file, which are read when asked for."""

    path: Path
    offset: int
    dtype: str
    shape: tuple[int, ...]

    def stored(self) -> NDArray[Any]:
        return np.asarray(np.memmap(self.path, _STORED_AS[self.dtype], "r", self.offset, self.shape))


def convert(folder: Path, target: Path, quantization: str, on_progress: Callable[[int], object]) -> None:
    """Write the model in `folder` to `target`, one tensor at a time.

    Args:
        folder: Holds the model as the Hugging Face hub does.
        target: The GGUF file to write.
        quantization: The format of the layers' matrices, such as `Q4_0`, `Q8_0` or `F16`.
        on_progress: Called after each tensor with the number of bytes that it took in `folder`.
    """
    config = read_json(folder / "config.json")
    architecture = ARCHITECTURES[config["model_type"]]
    tensors = _renamed(dict(_tensors(folder)), architecture, config)
    formats = {name: _format(name, tensor.shape, Format[quantization]) for name, tensor in tensors.items()}

    writer = gguf.GGUFWriter(target, architecture)
    writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{quantization}"])
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    _add_dimensions(writer, config)
    rope_factors = _add_rope(writer, config)
    vocabulary.add(writer, folder, size=tensors["token_embd.weight"].shape[0])
    for name, tensor in tensors.items():
        size = math.prod(gguf.quant_shape_to_byte_shape(tensor.shape, formats[name]))
        writer.add_tensor_info(name, tensor.shape, np.dtype(np.float32), size, formats[name])
    if rope_factors is not None:
        writer.add_tensor_info("rope_freqs.weight", rope_factors.shape, rope_factors.dtype, rope_factors.nbytes)

    try:
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        for name, tensor in tensors.items():
            stored = tensor.stored()
            if architecture == "llama" and (".attn_q." in name or ".attn_k." in name):
                stored = _interleave_halves(stored, _head_size(config))
            writer.write_tensor_data(_quantize(stored, formats[name]))
            on_progress(stored.nbytes)
        if rope_factors is not None:
            writer.write_tensor_data(rope_factors)
    finally:
        writer.close()


def _tensors(folder: Path) -> Iterator[tuple[str, Tensor]]:
    """Read each file's table of contents. The safetensors package gives bfloat16 only to PyTorch and its like."""
    for path in weight_files(folder):
        with path.open("rb") as file:
            length = int.from_bytes(file.read(8), "little")
            table = json.loads(file.read(min(length, path.stat().st_size)))
        table.pop("__metadata__", None)
        for name, entry in table.items():
            if entry["dtype"] not in _STORED_AS:
                raise ModelError(f"its weights are already quantized, as {entry['dtype']}")
            yield name, Tensor(path, 8 + length + entry["data_offsets"][0], entry["dtype"], tuple(entry["shape"]))


def _renamed(tensors: dict[str, Tensor], architecture: str, config: Json) -> dict[str, Tensor]:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[architecture.upper()], config["num_hidden_layers"])
    renamed = {}
    for name, tensor in tensors.items():
        if name.endswith("rotary_emb.inv_freq") or (name == "lm_head.weight" and config.get("tie_word_embeddings")):
            continue  # llama.cpp works these out
        new_name = names.get_name(name, try_suffixes=(".weight", ".bias"))
        if new_name is None:
            raise ModelError(f"its tensor {name} is no part of the {architecture} architecture")
        renamed[new_name] = tensor
    return renamed


def _format(name: str, shape: tuple[int, ...], wanted: Format) -> Format:
    if len(shape) == 1:
        return Format.F32
    if shape[-1] % gguf.GGML_QUANT_SIZES[wanted][0]:
        return Format.F16
    if wanted == Format.Q4_0 and not name.startswith("blk."):
        return Format.Q8_0  # The first and last layers suffer most from rounding.
    return wanted


def _quantize(stored: NDArray[Any], wanted: Format) -> NDArray[Any]:
    if stored.ndim == 1:
        return _floats(stored)
    step = max(1, _VALUES_AT_ONCE // stored.shape[1])
    parts = [gguf.quantize(_floats(stored[row : row + step]), wanted) for row in range(0, len(stored), step)]
    return np.concatenate(parts)


def _floats(stored: NDArray[Any]) -> Floats:
    if stored.dtype == np.uint16:  # A bfloat16 is the upper half of a float32.
        return (stored.astype(np.uint32) << 16).view(np.float32)
    return stored.astype(np.float32)


def _interleave_halves(stored: NDArray[Any], head_size: int) -> NDArray[Any]:
    """The hub's Llama rotates row i of a head with row i + half; llama.cpp's rotates neighbouring rows."""
    halves = stored.reshape(-1, 2, head_size // 2, *stored.shape[1:])
    return halves.swapaxes(1, 2).reshape(stored.shape)


def _head_size(config: Json) -> int:
    return int(config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"])


def _add_dimensions(writer: gguf.GGUFWriter, config: Json) -> None:
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config.get("num_key_value_heads") or config["num_attention_heads"])
    writer.add_key_length(_head_size(config))
    writer.add_value_length(_head_size(config))
    writer.add_rope_dimension_count(_head_size(config))
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])


def _add_rope(writer: gguf.GGUFWriter, config: Json) -> Floats | None:
    """Describe the rotary position embedding. Return the factors for its frequencies, if it has any."""
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    base = rope.get("rope_theta") or config.get("rope_theta", 10_000)
    kind = rope.get("rope_type") or rope.get("type") or "default"
    writer.add_rope_freq_base(base)
    if kind == "llama3":
        return _llama3_factors(rope, base, _head_size(config))
    if kind in ("linear", "yarn"):
        writer.add_rope_scaling_type(gguf.RopeScalingType(kind))
        writer.add_rope_scaling_factor(rope["factor"])
        if original := rope.get("original_max_position_embeddings"):
            writer.add_rope_scaling_orig_ctx_len(original)
    elif kind not in ("default", "dynamic"):  # Dynamic scaling begins only past the model's window.
        raise ModelError(f"its rope scaling, {kind}, is unknown")
    return None


def _llama3_factors(rope: Json, base: float, head_size: int) -> Floats:
    """Long waves are slowed by `factor`, short ones are kept, and those between are blended."""
    wavelengths = 2 * np.pi * base ** (np.arange(0, head_size, 2) / head_size)
    turns = rope["original_max_position_embeddings"] / wavelengths
    low, high = rope["low_freq_factor"], rope["high_freq_factor"]
    kept = np.clip((turns - low) / (high - low), 0, 1)
    return np.asarray(1 / (kept + (1 - kept) / rope["factor"]), np.float32)
