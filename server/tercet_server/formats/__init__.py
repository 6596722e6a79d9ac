"""The providers' JSON. Nothing else in the server looks inside a message."""

from tercet_server.formats.anthropic import Anthropic
from tercet_server.formats.base import Provider
from tercet_server.formats.chat import Chat
from tercet_server.formats.responses import Responses

FORMATS: dict[str, type[Provider]] = {"openai": Chat, "responses": Responses, "anthropic": Anthropic}
