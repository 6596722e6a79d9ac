"""The task archive."""

from collections.abc import Mapping
from typing import Any

from tercet_server.access.caller import Caller
from tercet_server.context.sources import Brief, Progress
from tercet_server.knowledge.service import Knowledge
from tercet_server.storage.database import Database


class Tasks:
    def __init__(self, database: Database, knowledge: Knowledge) -> None:
        self._database = database

    def brief(self, caller: Caller, task_id: str) -> Brief:
        """Called on every turn, which also shows that the agent is alive. Raises NotFound, also once erased."""
        raise NotImplementedError

    def has_evidence(self, caller: Caller, task_id: str, ref: str) -> bool:
        """Whether this ref, in its full form `SESSION_ID:REF`, was given as evidence in the task."""
        raise NotImplementedError

    def search(self, caller: Caller, task_id: str, query: str, limit: int) -> list[Progress]:
        """Steps, decisions, facts and evidence that match, whether or not they are folded away."""
        raise NotImplementedError

    def run_tool(self, caller: Caller, task_id: str, session_id: str, name: str, arguments: Mapping[str, Any]) -> str:
        """Runs one of `tools.TOOLS` for a session's model. A TercetError's message is shown to the model."""
        raise NotImplementedError
