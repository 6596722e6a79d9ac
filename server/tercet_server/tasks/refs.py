"""Who may offer a ref as evidence."""

from sqlalchemy import Connection, column, select, table

from tercet.errors import NotFound
from tercet_server.access.caller import Caller

sessions = table("sessions", column("tenant"), column("id"), column("agent"))


def require_own(connection: Connection, caller: Caller, ref: str) -> None:
    """Evidence opens a ref for the whole task, so only one who can read it already may offer it."""
    session_id = ref.partition(":")[0]
    owner = connection.scalar(
        select(sessions.c.agent).where(sessions.c.tenant == caller.tenant, sessions.c.id == session_id)
    )
    if owner is None or (owner != caller.agent and caller.role != "admin"):
        raise NotFound(f"This agent has no session {session_id}; give a ref from one of its own sessions.")
