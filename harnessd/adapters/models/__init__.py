"""Embedders and tokenizers. Each module is imported only when it is used, since their libraries are large."""

import os
from collections.abc import Callable
from functools import lru_cache

from harnessd.config.settings import Settings
from harnessd.memory.embedders import Embedder, Loader
from harnessd.memory.tokens import Counter


def embedder_loader(settings: Settings) -> Loader | None:
    """Return the function that loads the configured embedder, or None if there is to be none."""
    if settings.embedder == "none":
        return None

    def load(on_download: Callable[[], None]) -> Embedder:
        if settings.is_endpoint:
            from harnessd.adapters.models.endpoint import EndpointEmbedder

            return EndpointEmbedder(settings.embedder, settings.embedding)
        from harnessd.adapters.models.local import LocalEmbedder

        return LocalEmbedder(settings.embedder, settings.embedding, on_download)

    return load


@lru_cache(maxsize=2)
def token_counter(name: str) -> Counter:
    from harnessd.adapters.models import tokenizer

    return tokenizer.counter(os.path.expanduser(name))
