"""A sentence model that runs in this process, on one core."""

import hashlib
from collections.abc import Callable, Sequence
from importlib.util import find_spec

import numpy as np

from harness_protocol.daemon import MULTILINGUAL_EMBEDDER
from harnessd import freed_memory
from harnessd.adapters.models import bert, tokenizer
from harnessd.adapters.models.files import fetch
from harnessd.config.settings import DEFAULT_EMBEDDER, Embedding
from harnessd.memory.caches import key_of
from harnessd.memory.index.vectors import Floats

# Far more than `max_tokens` ever needs, so that a huge word costs no time.
_CHARS_PER_TOKEN = 12
_DEFAULT_FILES = {DEFAULT_EMBEDDER: "onnx/model_quantized.onnx", MULTILINGUAL_EMBEDDER: "model.safetensors"}


class LocalEmbedder:
    """An `Embedder` that runs in this process. Making one may download its files."""

    # A quantized model scales by the whole batch, so a text's vector would depend on the others in it.
    batch_size = 1

    def __init__(self, model: str, settings: Embedding, on_download: Callable[[], None]) -> None:
        self._settings = settings
        file = settings.file or _DEFAULT_FILES.get(model, "onnx/model.onnx")
        is_onnx = not file.endswith(".safetensors")
        if is_onnx and find_spec("onnxruntime") is None:
            raise ImportError("onnxruntime is not installed; it has no build for some Pythons and systems")
        vocabulary = fetch(model, tokenizer.FILE, on_download)
        weights = fetch(model, file, on_download)
        if is_onnx:
            from harnessd.adapters.models.onnx import OnnxNetwork

            self._run = OnnxNetwork(weights).run
        else:
            self._run = bert.BertNetwork(weights, fetch(model, bert.CONFIG_FILE, on_download)).run
        self._tokenizer = tokenizer.load(vocabulary, settings.max_tokens)
        with weights.open("rb") as content:
            self.identity = key_of(hashlib.file_digest(content, "sha256").digest(), settings).hex()
        self.dimensions = len(self._embed("."))
        # Loading leaves about as much again as the model's size in freed blocks, which glibc would keep.
        freed_memory.give_back()

    def embed(self, texts: Sequence[str], *, is_query: bool) -> Floats:
        prefix = self._settings.query_prefix if is_query else self._settings.text_prefix
        return np.array([self._embed(prefix + text) for text in texts], np.float32)

    def _embed(self, text: str) -> Floats:
        states = self._run(
            list(self._tokenizer.encode(text[: self._settings.max_tokens * _CHARS_PER_TOKEN]).ids)
        )
        if states.ndim == 1:
            # Some models pool for themselves.
            pooled = states
        elif self._settings.pooling == "cls":
            pooled = states[0]
        else:
            pooled = states.mean(0)
        vector: Floats = pooled / max(float(np.linalg.norm(pooled)), 1e-12)
        return vector
