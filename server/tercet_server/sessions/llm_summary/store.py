"""Keeps a session's newest LLM summary, for the next compaction to use."""

import json
import logging

from sqlalchemy import and_, or_, select

from tercet_server.context.summary.state import LLMSummary
from tercet_server.sessions.locking import lock_sources
from tercet_server.sessions.log import in_session
from tercet_server.sessions.store import Session
from tercet_server.sessions.tables import EntryKind, entries, sessions
from tercet_server.storage import texts
from tercet_server.storage.database import Database

logger = logging.getLogger(__name__)


def read_llm_summary(database: Database, session: Session) -> LLMSummary:
    if not session.narrative:
        return LLMSummary()
    with database.read() as connection:
        body = texts.load(connection, session.tenant, [session.narrative]).get(session.narrative)
    return LLMSummary(*json.loads(body)) if body else LLMSummary()


def store_llm_summary(database: Database, session: Session, summary: LLMSummary) -> bool:
    """Keeps it only if nothing that it covers was erased or rewound, and no other summary was stored meanwhile."""
    text = texts.seal(json.dumps(list(vars(summary).values())).encode())
    this = (sessions.c.tenant == session.tenant, sessions.c.id == session.id, sessions.c.erasure.is_(None))
    rewound = and_(entries.c.kind == EntryKind.REWIND, entries.c.parent < summary.upto)
    undone = select(entries.c.number).where(
        in_session(session), entries.c.number > summary.written_at, or_(rewound, entries.c.kind == EntryKind.ERASURE)
    )
    with database.write() as connection:
        if not lock_sources(connection, session.tenant, summary.sources):
            return False
        row = connection.execute(select(sessions.c.narrative).where(*this).with_for_update()).first()
        if not row or row.narrative != session.narrative or connection.execute(undone.limit(1)).first():
            logger.info("The summary for %s is no longer needed.", session.id)
            return False
        connection.execute(sessions.update().where(*this).values(narrative=text.id))
        texts.store(connection, session.tenant, session.id, [text])
        texts.delete(connection, session.tenant, [session.narrative or ""])
    return True
