"""litellm ships tiktoken's vocabulary and a table of models. Reading them as files avoids its slow import."""

import importlib.metadata
from pathlib import Path


def litellm_file(name: str) -> Path:
    return Path(str(importlib.metadata.distribution("litellm").locate_file(f"litellm/{name}")))
