"""The audit of sessions and contexts. It only reads. The audit of tasks is in `tasks/audit.py`."""

import time

from tercet.audit_records import (
    ContextSummary,
    Explanation,
    Holding,
    Overview,
    SessionSummary,
    Told,
    TranscriptEntry,
    Verification,
)
from tercet.errors import InvalidInput
from tercet_server.access.caller import Caller
from tercet_server.audit import (
    explanation,
    holdings,
    names,
    neighbours,
    overview,
    search,
    told,
    transcript,
    verification,
)
from tercet_server.audit.message_search import MessageSearch
from tercet_server.audit.messages import Messages
from tercet_server.audit.neighbours import Neighbours
from tercet_server.audit.overview import OverviewFilter
from tercet_server.audit.search import ContextFilter, SessionFilter
from tercet_server.audit.told import Question
from tercet_server.erasure.tables import ErasureRow
from tercet_server.sessions import store
from tercet_server.sessions.service import Sessions
from tercet_server.storage.database import Database
from tercet_server.storage.pages import Page
from tercet_server.storage.searching import searching
from tercet_server.tasks.service import Tasks

_VERIFY_SECONDS = 5  # for one page, so that no call nears its deadline


class Audit:
    def __init__(self, database: Database, sessions: Sessions, tasks: Tasks) -> None:
        self._database, self._sessions, self._tasks = database, sessions, tasks
        self.message_search, self.messages = MessageSearch(database), Messages(database, sessions, tasks)

    def session(self, caller: Caller, session_id: str) -> SessionSummary:
        return search.session_summary(self._sessions.find(caller, session_id, erased=True))

    def find_sessions(self, caller: Caller, wanted: SessionFilter, page: Page) -> tuple[list[SessionSummary], str]:
        with searching(self._database) as connection:
            return search.find_sessions(connection, caller, wanted, page)

    def find_contexts(self, caller: Caller, wanted: ContextFilter, page: Page) -> tuple[list[ContextSummary], str]:
        with searching(self._database) as connection:
            return search.find_contexts(connection, caller, wanted, page)

    def transcript(
        self, caller: Caller, session_id: str, page: Page, after: int = 0
    ) -> tuple[list[TranscriptEntry], str]:
        with searching(self._database) as connection:
            return transcript.read(connection, store.find(connection, caller, session_id, erased=True), page, after)

    def context(self, caller: Caller, context_id: str) -> ContextSummary:
        with searching(self._database) as connection:
            return explanation.find_context(connection, caller, context_id)[1]

    def explain(self, caller: Caller, context_id: str) -> Explanation:
        with searching(self._database) as connection:
            return explanation.explain(connection, caller, context_id)

    def neighbours(self, caller: Caller, explained: Explanation) -> Neighbours:
        with searching(self._database) as connection:
            return neighbours.neighbours(connection, caller, explained)

    def overview(self, caller: Caller, wanted: OverviewFilter) -> Overview:
        with searching(self._database) as connection:
            return overview.overview(connection, caller, wanted)

    def sessions_named(self, caller: Caller, part: str, limit: int) -> list[SessionSummary]:
        with searching(self._database) as connection:
            return names.sessions_named(connection, caller, part, limit)

    def ids_holding(self, caller: Caller, part: str, limit: int) -> list[str]:
        with searching(self._database) as connection:
            return names.ids_holding(connection, caller, part, limit)

    def subjects(self, caller: Caller, part: str, page: Page) -> tuple[list[str], str]:
        with searching(self._database) as connection:
            return names.subjects(connection, caller, part, page)

    def spaces_about(self, caller: Caller, subject: str) -> dict[str, int]:
        with searching(self._database) as connection:
            return names.spaces_about(connection, caller, subject)

    def erasure_of_note(self, caller: Caller, note_id: str) -> ErasureRow | None:
        with searching(self._database) as connection:
            return holdings.erasure_of_note(connection, caller.tenant, note_id)

    def holdings(self, caller: Caller, source: str, held: bool | None, page: Page) -> tuple[list[Holding], str]:
        with searching(self._database) as connection:
            return holdings.find(connection, caller.tenant, source, held, page)

    def told(self, caller: Caller, question: Question) -> Told:
        with searching(self._database) as connection:
            return told.answer(connection, caller, question)

    def verify(self, caller: Caller, id: str, head: str = "") -> Verification:
        if id.startswith("task_"):
            return self._tasks.audit.verify(caller, id, head)
        if not id.startswith("ses_"):
            raise InvalidInput("Only sessions and tasks have chains; give an id that starts with ses_ or task_.")
        with searching(self._database) as connection:
            return verification.verify(connection, caller, id, head.strip())

    def verify_all(self, caller: Caller, subject: str, page: Page) -> tuple[list[Verification], str]:
        results: list[Verification] = []
        size, last, deadline = page.checked_size(), page.token, time.monotonic() + _VERIFY_SECONDS
        while len(results) < size and time.monotonic() < deadline:
            with searching(self._database) as connection:
                last = verification.next_chain(connection, caller.tenant, subject, last)
            if not last:
                break
            results.append(self.verify(caller, last))
        return results, last
