"""A sentence-transformers BERT model, run by ONNX Runtime from the weights that its authors publish.

Few such models come with an ONNX build, and PyTorch is a gigabyte. So the graph is put together at load, in a fraction
of a second, with 8-bit matrices, which are much faster on a CPU.
"""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime  # type: ignore[import-untyped]
from onnx import TensorProto, helper, numpy_helper
from safetensors import safe_open
from tokenizers import Tokenizer

from tertulia.errors import ConfigError

FILES = ["config.json", "sentence_bert_config.json", "tokenizer.json", "model.safetensors"]
_MOST_CHARACTERS = 8000
_SENTENCE_END = re.compile(r"[.!?؟۔।։።]\s|[。！？]|\n\n")
_FUSED = "com.microsoft"  # the domain of ONNX Runtime's own operators


class Bert:
    """Mean-pooled vectors of texts. Threads may share it."""

    def __init__(self, folder: Path) -> None:
        config = json.loads((folder / "config.json").read_text("utf-8"))
        if (config.get("model_type"), config.get("hidden_act")) != ("bert", "gelu"):
            raise ConfigError("Only BERT models are run from safetensors.")
        self._window = json.loads((folder / "sentence_bert_config.json").read_text("utf-8"))["max_seq_length"]
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        weights: Any = safe_open(folder / "model.safetensors", "numpy")
        # Most of the file is this table. It stays on disk, and only the rows of tokens that occur are read.
        self._words = weights.get_slice("embeddings.word_embeddings.weight")
        self._positions = weights.get_tensor("embeddings.position_embeddings.weight")
        self._positions += weights.get_tensor("embeddings.token_type_embeddings.weight")[0]
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(
            _Graph(weights, config).build(), options, providers=["CPUExecutionProvider"]
        )

    def count(self, text: str) -> int:
        return len(self._tokenizer.encode(text, add_special_tokens=False))

    def embed(self, text: str) -> Any:
        """A text that is longer than those the model was trained on is read in halves, which finds more answers."""
        text = text[:_MOST_CHARACTERS]
        ids = self._tokenizer.encode(text).ids
        vector = self._run(ids) if len(ids) <= self._window else sum(map(self.embed, _halves(text)))
        return vector / np.linalg.norm(vector)

    def _run(self, ids: list[int]) -> Any:
        tokens = np.concatenate([self._words[id : id + 1] for id in ids]) + self._positions[: len(ids)]
        (states,) = self._session.run(None, {"tokens": tokens[None]})
        return states[0].mean(axis=0)


def _halves(text: str) -> tuple[str, str]:
    middle = len(text) // 2
    ends = [end.end() for end in _SENTENCE_END.finditer(text) if 0.3 < end.end() / len(text) < 0.7]
    cut = min(ends, key=lambda end: abs(end - middle), default=middle)
    return text[:cut], text[cut:]


class _Graph:
    """BERT's layers, from embedded tokens to their last hidden states. Each method gives the name of its output."""

    def __init__(self, weights: Any, config: dict[str, Any]) -> None:
        self._weight, self._config = weights.get_tensor, config
        self._nodes: list[Any] = []
        self._constants: list[Any] = []

    def build(self) -> bytes:
        states = self._norm("tokens", "embeddings")
        for number in range(self._config["num_hidden_layers"]):
            states = self._layer(states, f"encoder.layer.{number}")
        shape: list[int | str] = [1, "length", self._config["hidden_size"]]
        first, last = (helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name in ("tokens", states))
        graph = helper.make_graph(self._nodes, "bert", [first], [last], self._constants)
        versions = [helper.make_opsetid("", 17), helper.make_opsetid(_FUSED, 1)]
        return bytes(helper.make_model(graph, opset_imports=versions, ir_version=8).SerializeToString())

    def _layer(self, states: str, name: str) -> str:
        projections = [self._dense(states, f"{name}.attention.self.{part}") for part in ("query", "key", "value")]
        heads = self._config["num_attention_heads"]
        attended = self._node("MultiHeadAttention", *projections, domain=_FUSED, num_heads=heads)
        states = self._output(attended, states, f"{name}.attention.output")
        widened = self._node("Gelu", self._dense(states, f"{name}.intermediate.dense"), domain=_FUSED)
        return self._output(widened, states, f"{name}.output")

    def _output(self, states: str, residual: str, name: str) -> str:
        return self._norm(self._node("Add", self._dense(states, f"{name}.dense"), residual), name)

    def _norm(self, states: str, name: str) -> str:
        scale, bias = (self._constant(self._weight(f"{name}.LayerNorm.{part}")) for part in ("weight", "bias"))
        return self._node("LayerNormalization", states, scale, bias, epsilon=self._config["layer_norm_eps"])

    def _dense(self, states: str, name: str) -> str:
        matrix = self._weight(f"{name}.weight")
        # One bit is left spare: processors without VNNI add products in pairs, in 16 bits, which would overflow.
        scales = np.maximum(np.abs(matrix).max(axis=1), 1e-12) / 63
        rounded = np.rint(matrix / scales[:, None]).astype(np.int8).T
        inputs = self._constant(rounded), self._constant(scales), "", self._constant(self._weight(f"{name}.bias"))
        return self._node("DynamicQuantizeMatMul", states, *inputs, domain=_FUSED)

    def _node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        output = f"node {len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def _constant(self, array: Any) -> str:
        name = f"constant {len(self._constants)}"
        self._constants.append(numpy_helper.from_array(array, name))
        return name
