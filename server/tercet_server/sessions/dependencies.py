"""What the sessions need from the rest of the server."""

from dataclasses import dataclass

from tercet_server.knowledge.service import Knowledge
from tercet_server.runtime.settings import Settings
from tercet_server.sessions.history.index import HistoryIndex
from tercet_server.storage.database import Database
from tercet_server.tasks.service import Tasks


@dataclass(frozen=True)
class Dependencies:
    database: Database
    settings: Settings
    tasks: Tasks
    knowledge: Knowledge
    history: HistoryIndex
