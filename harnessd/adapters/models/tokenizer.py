"""Hugging Face tokenizers."""

import os
from pathlib import Path

import tokenizers

from harness_protocol.errors import ErrorCode, HarnessError
from harnessd.adapters.models.files import fetch
from harnessd.memory.tokens import Counter

FILE = "tokenizer.json"


def load(path: Path, max_tokens: int | None) -> tokenizers.CompiledTokenizer:
    """Load a tokenizer that uses one thread, pads nothing, and cuts a text at any `max_tokens`."""
    tokenizers.set_max_threads(1)
    tokenizer = tokenizers.Tokenizer.from_file(path)
    tokenizer.padding = None
    tokenizer.truncation = tokenizers.Truncation(max_tokens) if max_tokens else None
    return tokenizer.compile()


def counter(name: str) -> Counter:
    """Return a function that counts tokens. `name` is a model's name or folder, or the path of a tokenizer.json."""
    try:
        is_file = os.path.isabs(name) and not os.path.isdir(name)
        path = Path(name) if is_file else fetch(name, FILE)
        tokenizer = load(path, max_tokens=None)
    except Exception as error:
        raise HarnessError(
            ErrorCode.NOT_FOUND,
            f"The tokenizer {name!r} cannot be loaded: {' '.join(str(error).split())[:300]}",
            "Give a Hugging Face name, the absolute path of a tokenizer.json, or `estimate`.",
        ) from error
    return lambda text: len(tokenizer.encode(text, add_special_tokens=False))
