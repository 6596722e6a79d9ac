"""The server's parts, wired together."""

from tercet_server.access.tokens import Tokens
from tercet_server.audit.service import Audit
from tercet_server.knowledge.service import Knowledge
from tercet_server.sessions.service import Sessions
from tercet_server.settings import Settings
from tercet_server.storage.database import Database
from tercet_server.storage.migrate import migrate
from tercet_server.tasks.service import Tasks


class Backend:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.database = Database(settings.database_url)
        migrate(self.database)
        self.tokens = Tokens(self.database)
        self.tokens.ensure_operator(settings.data / "admin.token")
        self.knowledge = Knowledge(self.database, settings)
        self.tasks = Tasks(self.database, self.knowledge)
        self.sessions = Sessions(self.database, settings, self.tasks, self.knowledge)
        self.audit = Audit(self.database, self.sessions, self.tasks)

    def close(self) -> None:
        self.sessions.close()
        self.knowledge.close()
        self.database.close()
