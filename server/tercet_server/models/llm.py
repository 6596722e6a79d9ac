"""The optional language model that the server itself calls, to write summaries and to distil facts."""

import importlib
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from tercet.errors import InvalidInput

_TIMEOUT_SECONDS = 120


class LLM(Protocol):
    @property
    def name(self) -> str: ...

    def complete(self, instructions: str, text: str) -> str: ...


def load_llm(name: str) -> LLM:
    """`name` is a litellm model, or `python:MODULE:FUNCTION`."""
    if not name.startswith("python:"):
        return LiteLLM(name)
    module, _, function = name.removeprefix("python:").partition(":")
    try:
        return PythonFunction(name, getattr(importlib.import_module(module), function))
    except (ImportError, AttributeError, ValueError) as error:
        raise InvalidInput(f"The summariser {name} cannot be loaded: {error}") from None


@dataclass(frozen=True)
class PythonFunction:
    name: str
    function: Callable[[str, str], str]

    def complete(self, instructions: str, text: str) -> str:
        return self.function(instructions, text)


class LiteLLM:
    def __init__(self, name: str) -> None:
        os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")  # or importing it fetches a table
        import litellm

        litellm.suppress_debug_info = True
        self.name, self._completion = name, litellm.completion

    def complete(self, instructions: str, text: str) -> str:
        messages = [{"role": "system", "content": instructions}, {"role": "user", "content": text}]
        reply = self._completion(self.name, messages, timeout=_TIMEOUT_SECONDS, max_retries=0)
        return reply.choices[0].message.content or ""
