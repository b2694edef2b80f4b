"""Gets embeddings from a server with OpenAI's `/embeddings`, such as Ollama."""

import urllib.error
import urllib.request
from collections.abc import Sequence
from pathlib import Path

import msgspec
import numpy as np

from harness_protocol import user_text
from harnessd.config.settings import Embedding
from harnessd.memory.caches import key_of
from harnessd.memory.index.vectors import Floats

# A search waits this long, and then goes on by words alone.
_QUERY_TIMEOUT_S = 1.5
# Long enough for a server to load its model.
_BATCH_TIMEOUT_S = 60.0
_MAX_ANSWER_BYTES = 32 * 1024 * 1024
_CHARS_PER_TOKEN = 4


class _Vector(msgspec.Struct):
    embedding: list[float]
    index: int = 0


class _Answer(msgspec.Struct):
    """The body of the server's reply."""

    data: list[_Vector]


class EndpointEmbedder:
    """An `Embedder` on a server. It does blocking I/O, even as it is made, and raises OSError."""

    batch_size = 32

    def __init__(self, url: str, settings: Embedding) -> None:
        self._url = url.rstrip("/").removesuffix("/embeddings") + "/embeddings"
        self._settings = settings
        self._key = None
        if settings.key_file:
            self._key = Path(settings.key_file).expanduser().read_text(user_text.ENCODING).strip()
        # While it is 0, vectors of any size are accepted.
        self.dimensions = 0
        self.dimensions = self.embed(["."], is_query=False).shape[1]
        self.identity = key_of(
            self._url, self.dimensions, msgspec.structs.replace(settings, key_file=None)
        ).hex()

    def embed(self, texts: Sequence[str], *, is_query: bool) -> Floats:
        """Return a unit vector for each text."""
        settings = self._settings
        prefix = settings.query_prefix if is_query else settings.text_prefix
        body = {
            "model": settings.model,
            "input": [prefix + text[: settings.max_tokens * _CHARS_PER_TOKEN] for text in texts],
        }
        request = urllib.request.Request(
            self._url, msgspec.json.encode(body), {"Content-Type": "application/json"}
        )
        if self._key:
            request.add_unredirected_header("Authorization", f"Bearer {self._key}")
        timeout_s = _QUERY_TIMEOUT_S if is_query else _BATCH_TIMEOUT_S
        try:
            with urllib.request.urlopen(request, timeout=timeout_s) as reply:
                sent = reply.read(_MAX_ANSWER_BYTES + 1)
            if len(sent) > _MAX_ANSWER_BYTES:
                raise OSError("it sent more than 32 MiB")
            answer = msgspec.json.decode(sent, type=_Answer)
        except urllib.error.HTTPError as error:
            with error:
                raise OSError(f"{self._url} answered {error.code} {error.reason}") from None
        except (OSError, msgspec.DecodeError) as error:
            raise OSError(f"{self._url} gave no embeddings: {error}") from error
        vectors = np.array(
            [vector.embedding for vector in sorted(answer.data, key=lambda vector: vector.index)], np.float32
        )
        expected_shape = (len(texts), self.dimensions or vectors.shape[-1])
        if vectors.shape != expected_shape or not vectors.size or not np.isfinite(vectors).all():
            raise OSError(f"{self._url} gave vectors of the wrong number, size or kind")
        unit: Floats = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
        return unit
