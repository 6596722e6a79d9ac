"""The console's pages. Each asks the services that the RPCs ask, as the signed-in caller."""

from tercet_server.transport.console.pages import audit, knowledge, overview, people, search, sessions, tasks
from tercet_server.transport.console.pages.common import blueprint

# Importing a module adds its pages to the blueprint.
__all__ = ["audit", "blueprint", "knowledge", "overview", "people", "search", "sessions", "tasks"]
