"""Runs a BERT network from a safetensors file, with numpy.

The file is mapped and not read. Most of a multilingual model is its table of tokens, of which only the rows in use
then take memory.
"""

import json
import math
from pathlib import Path

import numpy as np

from harnessd.memory.index.vectors import Floats

CONFIG_FILE = "config.json"
_LENGTH_BYTES = 8


class BertNetwork:
    """Turns a text's token ids into a state for each."""

    def __init__(self, weights: Path, config_file: Path) -> None:
        config = json.loads(config_file.read_bytes())
        shape = (
            config.get("model_type"),
            config.get("hidden_act"),
            config.get("position_embedding_type", "absolute"),
        )
        if shape != ("bert", "gelu", "absolute"):
            raise ValueError(
                "only a plain BERT model can be read from safetensors; use an ONNX file of this one"
            )
        self._layers = config["num_hidden_layers"]
        self._heads = config["num_attention_heads"]
        self._epsilon = config["layer_norm_eps"]
        self._tensors = _map_tensors(weights)

    def run(self, token_ids: list[int]) -> Floats:
        positions = self._tensors["embeddings.position_embeddings.weight"][: len(token_ids)]
        states = self._tensors["embeddings.word_embeddings.weight"][token_ids[: len(positions)]] + positions
        states = self._normalize(
            "embeddings", states + self._tensors["embeddings.token_type_embeddings.weight"][0]
        )
        for number in range(self._layers):
            layer = f"encoder.layer.{number}"
            attended = self._dense(f"{layer}.attention.output.dense", self._attend(layer, states))
            states = self._normalize(f"{layer}.attention.output", states + attended)
            widened = _gelu(self._dense(f"{layer}.intermediate.dense", states))
            states = self._normalize(
                f"{layer}.output", states + self._dense(f"{layer}.output.dense", widened)
            )
        return states

    def _attend(self, layer: str, states: Floats) -> Floats:
        queries, keys, values = (
            self._dense(f"{layer}.attention.self.{part}", states)
            .reshape(len(states), self._heads, -1)
            .swapaxes(0, 1)
            for part in ("query", "key", "value")
        )
        scores = queries @ keys.swapaxes(1, 2) / math.sqrt(keys.shape[-1])
        shares = np.exp(scores - scores.max(-1, keepdims=True))
        mixed: Floats = shares / shares.sum(-1, keepdims=True) @ values
        return mixed.swapaxes(0, 1).reshape(states.shape)

    def _dense(self, name: str, states: Floats) -> Floats:
        return states @ self._tensors[f"{name}.weight"].T + self._tensors[f"{name}.bias"]

    def _normalize(self, name: str, states: Floats) -> Floats:
        centred = states - states.mean(-1, keepdims=True)
        scaled: Floats = centred / np.sqrt((centred * centred).mean(-1, keepdims=True) + self._epsilon)
        return scaled * self._tensors[f"{name}.LayerNorm.weight"] + self._tensors[f"{name}.LayerNorm.bias"]


def _gelu(x: Floats) -> Floats:
    """The usual approximation, since numpy has no error function."""
    activated: Floats = 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return activated


def _map_tensors(path: Path) -> dict[str, Floats]:
    """Map a safetensors file: the length of a header, the header in JSON, and then the tensors that it lists."""
    content = np.asarray(np.memmap(path, np.uint8, "r"))
    header_end = _LENGTH_BYTES + int.from_bytes(content[:_LENGTH_BYTES].tobytes(), "little")
    tensors = {}
    for name, tensor in json.loads(content[_LENGTH_BYTES:header_end].tobytes()).items():
        if tensor.get("dtype") == "F32":
            start, end = tensor["data_offsets"]
            values = content[header_end + start : header_end + end].view(np.float32)
            tensors[name.removeprefix("bert.")] = values.reshape(tensor["shape"])
    if "embeddings.word_embeddings.weight" not in tensors:
        raise ValueError(f"{path.name} does not hold a BERT model's weights as 32-bit floats")
    return tensors
