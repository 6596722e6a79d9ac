"""The providers' JSON. Nothing else in the server looks inside a message."""

import functools

from tercet_server.context.models import Model
from tercet_server.formats.anthropic import Anthropic
from tercet_server.formats.base import MessageFormat
from tercet_server.formats.chat import Chat
from tercet_server.formats.responses import Responses

FORMATS: dict[str, type[MessageFormat]] = {"openai": Chat, "responses": Responses, "anthropic": Anthropic}


@functools.lru_cache(maxsize=256)
def format_for(format: str, model: Model, template: str = "auto") -> MessageFormat:
    return FORMATS[format](model, template)
