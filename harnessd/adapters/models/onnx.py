"""A sentence model in ONNX form, run on one core."""

import ctypes
import hashlib
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np
import onnxruntime

from harnessd.adapters.models import tokenizer
from harnessd.adapters.models.files import fetch
from harnessd.config.settings import DEFAULT_EMBEDDER, Embedding
from harnessd.memory.caches import key_of
from harnessd.memory.index.vectors import Floats

# Far more than `max_tokens` ever needs, so that a huge word costs no time.
_CHARS_PER_TOKEN = 12


class OnnxEmbedder:
    """An `Embedder` that runs in this process. Making one may download its files."""

    # A quantized model scales by the whole batch, so a text's vector would depend on the others in it.
    batch_size = 1

    def __init__(self, model: str, settings: Embedding, on_download: Callable[[], None]) -> None:
        self._settings = settings
        default_file = "onnx/model_quantized.onnx" if model == DEFAULT_EMBEDDER else "onnx/model.onnx"
        vocabulary = fetch(model, tokenizer.FILE, on_download)
        weights = fetch(model, settings.file or default_file, on_download)
        self._tokenizer = tokenizer.load(vocabulary, settings.max_tokens)
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.enable_mem_pattern = False
        options.log_severity_level = 4
        self._session = onnxruntime.InferenceSession(weights, options, providers=["CPUExecutionProvider"])
        self._inputs = [wanted.name for wanted in self._session.get_inputs()]
        self._output = self._session.get_outputs()[0].name
        with weights.open("rb") as content:
            self.identity = key_of(hashlib.file_digest(content, "sha256").digest(), settings).hex()
        self.dimensions = len(self._embed("."))
        # Loading leaves about as much again as the model's size in freed blocks, which glibc would keep.
        with suppress(AttributeError):
            ctypes.CDLL(None).malloc_trim(0)

    def embed(self, texts: Sequence[str], *, is_query: bool) -> Floats:
        prefix = self._settings.query_prefix if is_query else self._settings.text_prefix
        return np.array([self._embed(prefix + text) for text in texts], np.float32)

    def _embed(self, text: str) -> Floats:
        ids = np.array(
            [self._tokenizer.encode(text[: self._settings.max_tokens * _CHARS_PER_TOKEN]).ids], np.int64
        )
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        states = self._session.run([self._output], {name: inputs[name] for name in self._inputs})[0][0]
        if states.ndim == 1:
            # Some models pool for themselves.
            pooled = states
        elif self._settings.pooling == "cls":
            pooled = states[0]
        else:
            pooled = states.mean(0)
        vector: Floats = pooled / max(float(np.linalg.norm(pooled)), 1e-12)
        return vector
