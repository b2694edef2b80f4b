"""Finds a model's files: in a folder, in the Hugging Face cache, or on the hub."""

import os
from collections.abc import Callable
from pathlib import Path


def fetch(model: str, file: str, on_download: Callable[[], None] = lambda: None) -> Path:
    """Find or download one file of a model. A cached one is used as it is, so only the first use needs the network."""
    if model.startswith(("/", "~")):
        path = Path(model).expanduser() / file
        if not path.is_file():
            raise FileNotFoundError(f"there is no file {path}")
        return path
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(model, file)
    if isinstance(cached, str):
        return Path(cached)
    on_download()
    try:
        return Path(hf_hub_download(model, file))
    except Exception as error:
        raise OSError(f"{file} of {model} cannot be downloaded: {error.__cause__ or error}") from error
