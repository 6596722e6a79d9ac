"""The server's parts, wired together."""

import contextlib

from tercet_server.access.tokens import Tokens
from tercet_server.audit.service import Audit
from tercet_server.backup.writing import Backups
from tercet_server.erasure.service import Erasures
from tercet_server.knowledge.service import Knowledge
from tercet_server.knowledge.spaces import stored_model
from tercet_server.models.llm import load_llm
from tercet_server.models.loading import open_embedder
from tercet_server.models.reranker import CrossEncoderReranker
from tercet_server.runtime.settings import Settings
from tercet_server.sessions.distiller import Distiller
from tercet_server.sessions.service import Sessions
from tercet_server.storage.database import Database
from tercet_server.storage.migrate import migrate
from tercet_server.tasks.service import Tasks


class Backend:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        with contextlib.ExitStack() as opened:  # a start that fails closes what it had opened
            self.database = opened.enter_context(contextlib.closing(Database(settings.database_url)))
            migrate(self.database)
            opened.enter_context(self.database.serving(alone=not settings.chroma))
            self.tokens = Tokens(self.database)
            self.tokens.ensure_operator(settings.token_file)
            embedder = opened.enter_context(contextlib.closing(open_embedder(settings, stored_model(self.database))))
            reranker = CrossEncoderReranker(settings.reranker) if settings.reranker else None
            self.knowledge = opened.enter_context(
                contextlib.closing(Knowledge(self.database, settings, embedder, reranker))
            )
            self.tasks = Tasks(self.database, self.knowledge)
            llm = load_llm(settings.summariser) if settings.summariser else None
            self.sessions = Sessions(self.database, settings, self.tasks, self.knowledge, llm)
            opened.callback(self.sessions.close)
            if llm:
                opened.callback(Distiller(self.database, settings, self.knowledge, llm).close)
            self.audit = Audit(self.database, self.sessions, self.tasks)
            self.erasures = Erasures(self.database, self.sessions, self.tasks, self.knowledge)
            self.backups = Backups(self.database, settings.data)
            self._opened = opened.pop_all()

    def close(self) -> None:
        self._opened.close()
