"""The providers' JSON. Nothing else in the server looks inside a message."""

import functools
from collections.abc import Sequence

from tercet_server.formats.agent_layouts import InputItems, SystemMessages
from tercet_server.formats.anthropic import Anthropic
from tercet_server.formats.base import MessageFormat
from tercet_server.formats.chat import Chat
from tercet_server.formats.model_table import Model
from tercet_server.formats.parts import Json
from tercet_server.formats.responses import Responses

FORMATS: dict[str, type[MessageFormat]] = {"openai": Chat, "responses": Responses, "anthropic": Anthropic}
_LAYOUTS = {("anthropic", "system_messages"): SystemMessages, ("responses", "input_items"): InputItems}
_ANY_MODEL = Model()


@functools.lru_cache(maxsize=256)
def format_for(name: str, model: Model = _ANY_MODEL, template: str = "auto") -> MessageFormat:
    return _LAYOUTS.get((name, template), FORMATS[name])(model, template)


def recognise(request: Json, messages: Sequence[Json]) -> str:
    """The name of the format that a saved request is in. Plain text messages are valid in all of them."""
    return next((name for name, format in FORMATS.items() if format.recognises(request, messages)), "openai")
