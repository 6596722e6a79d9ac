"""Reading a session: its log, the originals behind refs, and search."""

import json
from typing import Any

from tercet import wire
from tercet.errors import InvalidInput
from tercet.operation import Handle, Steps, Transport, ask, collect, operation
from tercet.session_records import LoggedMessage, OpenCall, Original, SessionHit
from tercet.v1 import sessions_pb2 as pb

_PAST_THE_END = 2**31 - 1


class SessionReader[Mode: Transport](Handle[Mode]):
    """The calls that need only the id, so they also reach another agent's session where the token may."""

    def __init__(self, connection: Mode, id: str) -> None:
        super().__init__(connection)
        self.id = id

    @operation
    def messages(self, last: int | None = None) -> Steps[list[Any]]:
        """The whole log, or only its `last` messages, as it was sent."""
        logged = (yield from self._log())[0] if last is None else (yield from self._tail(last))
        return [entry.message for entry in logged]

    @operation
    def log(self, after: int = 0, last: int | None = None) -> Steps[list[LoggedMessage]]:
        """The messages with a number above `after`, or the `last` of them. Message 12 has the ref m12."""
        if last is None:
            return (yield from self._log(after))[0]
        return [entry for entry in (yield from self._tail(last)) if entry.number > after]

    @operation
    def open_calls(self) -> Steps[list[OpenCall]]:
        """The calls that have no result: what was under way when the agent stopped."""
        return (yield from collect(pb.ListOpenCallsRequest(session_id=self.id), "calls", OpenCall))

    @operation
    def read(self, ref: str, offset: int = 0, limit: int | None = None, phrase: str | None = None) -> Steps[Original]:
        """The original behind a ref: all of it, `limit` characters from `offset`, or only the lines with `phrase`."""
        request = wire.encode(pb.ReadRefRequest, session_id=self.id, ref=ref, offset=offset, limit=limit, phrase=phrase)
        pages = [(yield from ask(request, pb.ReadRefResponse))]
        while limit is None and pages[-1].next_offset:
            request.offset = pages[-1].next_offset
            pages.append((yield from ask(request, pb.ReadRefResponse)))
        original = Original("".join(page.text for page in pages))
        original.media = json.loads(pages[0].media_json)
        original.next_offset, original.length = pages[-1].next_offset or None, pages[-1].length
        return original

    @operation
    def search(self, query: str, limit: int = 10) -> Steps[list[SessionHit]]:
        """Passages from all that was ever in the log, and from the task's progress, best first."""
        request = wire.encode(pb.SearchSessionRequest, session_id=self.id, query=query, limit=limit)
        return [wire.decode(SessionHit, hit) for hit in (yield from ask(request, pb.SearchSessionResponse)).hits]

    def _log(self, after: int = 0) -> Steps[tuple[list[LoggedMessage], int]]:
        """Also gives the session's version when the reading began."""
        request = wire.encode(pb.ListMessagesRequest, session_id=self.id, after=after, page_size=1000)
        page = yield from ask(request, pb.ListMessagesResponse)
        version, messages = page.version, list(page.messages)
        while page.next_page_token:
            request.page_token = page.next_page_token
            page = yield from ask(request, pb.ListMessagesResponse)
            messages += page.messages
        return [wire.decode(LoggedMessage, message) for message in messages], version

    def _tail(self, count: int) -> Steps[list[LoggedMessage]]:
        """Contexts and rewinds leave gaps among the numbers, so it reaches back further until it has enough."""
        if not isinstance(count, int) or count < 0:
            raise InvalidInput("`last` must be a whole number, 0 or more.")
        logged, end = yield from self._log(_PAST_THE_END)
        after = end
        while len(logged) < count and after:
            after = max(0, end - 2 * max(count, end - after))
            logged, _ = yield from self._log(after)
        return logged[-count:]
