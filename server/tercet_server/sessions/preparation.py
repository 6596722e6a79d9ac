"""Does in the background what it can of a session's next compaction, so that the caller does not wait for it.

A turn never waits for this work. It does by itself whatever is not done yet, with the same result.
"""

import logging
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from tercet.errors import TercetError
from tercet_server.access.caller import Caller
from tercet_server.common.priority import give_way
from tercet_server.context import engine
from tercet_server.context.turn import History, Turn
from tercet_server.context.view import View
from tercet_server.sessions import store
from tercet_server.sessions.cache import LARGE_MESSAGE_BYTES, SessionCache, SessionState
from tercet_server.sessions.copies import current_parts
from tercet_server.sessions.dependencies import Dependencies

logger = logging.getLogger(__name__)

_FROM_SHARE, _STEP_SHARE = 0.4, 1 / 16  # of the trigger: how full a context must be, and how much it must have grown
_MOST_WAITING = 1000  # sessions


class Preparer:
    def __init__(self, dependencies: Dependencies, cache: SessionCache) -> None:
        self._dependencies, self._cache = dependencies, cache
        self._guard, self._closed = threading.Lock(), False
        self._waiting: dict[str, tuple[Caller, Turn]] = {}
        self._worker = ThreadPoolExecutor(1, "prepare compaction")

    def after_turn(self, caller: Caller, session_id: str, cached: SessionState, turn: Turn) -> None:
        if cached.context is None or not _is_due(cached.context.view, cached.tokens_when_prepared, turn):
            return
        cached.tokens_when_prepared = cached.context.view.tokens
        with self._guard:
            if self._closed or len(self._waiting) >= _MOST_WAITING:
                return
            if session_id not in self._waiting:
                self._worker.submit(self._run, session_id)
            self._waiting[session_id] = caller, replace(turn, new=())

    def close(self) -> None:
        with self._guard:
            self._closed = True
        self._worker.shutdown(cancel_futures=True)

    def _run(self, session_id: str) -> None:
        with self._guard:
            caller, turn = self._waiting.pop(session_id)
        try:
            self._prepare(caller, session_id, turn)
        except TercetError as error:  # such as an erasure meanwhile
            logger.info("The next compaction of %s was not prepared: %s", session_id, error)
        except Exception:
            logger.exception("The next compaction of %s was not prepared.", session_id)

    def _prepare(self, caller: Caller, session_id: str, turn: Turn) -> None:
        database = self._dependencies.database
        with self._cache.lock(session_id):
            if (cached := self._cache.peek(caller.tenant, session_id)) is None or cached.context is None:
                return
            view, own = cached.context.view, cached.copy()  # The next turn changes `cached`.
        with database.read() as connection:
            session = store.find(connection, caller, session_id)
        messages = own.read_messages(database, session, engine.messages_needed(view))
        parts = current_parts(self._dependencies, caller, session, messages, turn.format)
        history = History(parts, own.read_summary(database, session), prepared=own.prepared)
        for cached.prepared in engine.prepare(view, turn, history):
            give_way()
            if self._closed:
                return


def _is_due(view: View, tokens_before: int, turn: Turn) -> bool:
    if abs(view.tokens - tokens_before) < _STEP_SHARE * turn.trigger:
        return False
    # A very long text is not cached, and reading it again for each step would cost more than it saves.
    if any(cut.tokens > LARGE_MESSAGE_BYTES / 4 for fragment in view.fragments for cut in fragment.cuts):
        return False
    return view.has_summary or view.tokens > _FROM_SHARE * turn.trigger
