"""Long-term knowledge."""

from collections.abc import Collection, Mapping, Sequence

from tercet_server.access.caller import Caller
from tercet_server.context.sources import Recalled
from tercet_server.settings import Settings
from tercet_server.storage.database import Database


class Knowledge:
    def __init__(self, database: Database, settings: Settings) -> None:
        self._database = database

    def for_context(
        self,
        caller: Caller,
        spaces: Sequence[str],
        query: Sequence[str],
        *,
        implicit: bool,
        limit: int,
        shown: Mapping[str, str],
    ) -> Recalled:
        """`query` is the caller's one text or, if `implicit`, the newest message, the open step and the goal.

        `shown` maps the id of each note in the context to its passage. Spaces closed to the caller are skipped.
        """
        raise NotImplementedError

    def withdrawn(self, caller: Caller, spaces: Sequence[str], note_ids: Collection[str]) -> set[str]:
        raise NotImplementedError

    def read(self, caller: Caller, spaces: Sequence[str] | None, note_id: str) -> str:
        """A live note's whole text. Its id starts with `note_`. Raises NotFound outside `spaces`."""
        raise NotImplementedError

    def close(self) -> None:
        pass
