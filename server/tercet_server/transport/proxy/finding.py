"""Finds or opens the session for a request. After a restart it reads the logs of the sessions that may fit."""

import json
from collections.abc import AsyncIterator

from tercet import wire
from tercet.v1 import audit_pb2
from tercet.v1 import sessions_pb2 as pb
from tercet_server.formats.endpoints.base import ClientRequest, Endpoint
from tercet_server.formats.parts import PROMPT_CATEGORIES, Category, Json, Kind, Part
from tercet_server.formats.tools import LOAD_TOOL, name_of
from tercet_server.transport.proxy.conversations import NUMBERED_SESSIONS, Call, Conversation, Family, Logged, Shape
from tercet_server.transport.proxy.history import Outliner, decoded, outline_of_reply
from tercet_server.transport.proxy.options import TurnOptions


class Finder:
    """Use it while holding the family's lock."""

    def __init__(
        self,
        call: Call,
        endpoint: Endpoint,
        request: ClientRequest,
        options: TurnOptions,
        outliner: Outliner,
        family: Family,
    ) -> None:
        self._call, self._endpoint, self._request = call, endpoint, request
        self._options, self._outliner, self._family = options, outliner, family

    async def conversation(self, shape: Shape) -> Conversation:
        family = self._family
        if family.stored is None:
            await self._list_stored_sessions()
        found = family.best(shape)
        # A history with no reply in it is stored again more quickly than an old log is read.
        while not found and family.unread and any(step.is_reply for step in shape.history):
            stored = await self._open(family.unread.pop())
            await self._read_log(stored)
            family.touch(stored)
            found = family.best(shape)
        found = found or await self._open(family.new_name())
        if self._request.template not in (found.template, "auto"):
            found.template = (await self._open(found.name)).template
        family.touch(found)
        return found

    def hidden_tools(self) -> frozenset[str]:
        """Tercet's own tools, unless the client declares some of them itself, and so also answers them."""
        own = frozenset([LOAD_TOOL, *map(name_of, self._family.own_tools or ())])
        return own if own.isdisjoint(map(name_of, self._request.tools)) else frozenset()

    async def _list_stored_sessions(self) -> None:
        family, names = self._family, list[str]()
        while len(names) < NUMBERED_SESSIONS:
            name = family.numbered(len(names) + 1)
            if not (await self._call(audit_pb2.ListSessionsRequest(name=name, page_size=1))).sessions:
                break
            names.append(name)
        known = {conversation.name for conversation in family.conversations}
        family.stored, family.unread = len(names), [name for name in names if name not in known]

    async def _open(self, name: str) -> Conversation:
        options, template = self._options, self._request.template
        request = wire.encode(
            pb.OpenSessionRequest,
            name=name,
            format=self._endpoint.format,
            task_id=options.task,
            spaces={"names": options.spaces},
            subject=options.subject,
            capture=options.capture,
            policy={"template": template, "redact": options.redact, "redact_patterns": options.redact_patterns},
        )
        session_id = (await self._call(request)).id
        if self._family.own_tools is None:
            listed = await self._call(pb.ListToolsRequest(session_id=session_id))
            self._family.own_tools = json.loads(listed.tools_json)
        return Conversation(name, session_id, template=template)

    async def _read_log(self, conversation: Conversation) -> None:
        endpoint, hidden = self._endpoint, self.hidden_tools()
        prompt: list[Json] = []
        reply: list[Part] | None = None  # the parts so far of the reply that is being read
        hidden_calls: set[str] = set()
        count = 0
        async for logged in self._messages(conversation):
            message, count = json.loads(logged.message_json), count + 1
            if logged.category in PROMPT_CATEGORIES:
                prompt = [*prompt, message] if logged.category == Category.PROMPT_CONTINUED else [message]
                conversation.prompt_number = logged.number
                continue
            parts = decoded(endpoint, [message])
            hidden_calls.update(part.call_id for part in parts if part.kind is Kind.CALL and part.name in hidden)
            if endpoint.is_reply(message) or (parts and all(part.call_id in hidden_calls for part in parts)):
                if reply is not None:
                    conversation.log.pop()
                reply = [*(reply or ()), *parts]
                outline = outline_of_reply(reply, hidden)._replace(arguments=None)
            else:
                reply, outline = None, self._outliner.outline(endpoint, [message])
            conversation.log.append(Logged(outline, logged.number))
            if logged.number == count:  # The first context leaves the first gap in the messages' numbers.
                conversation.opening = len(conversation.log)
        conversation.prompt = self._outliner.outline(endpoint, prompt).key if prompt else b""

    async def _messages(self, conversation: Conversation) -> AsyncIterator[pb.LoggedMessage]:
        request = pb.ListMessagesRequest(session_id=conversation.session_id, page_size=1000)
        while True:
            page: pb.ListMessagesResponse = await self._call(request)
            # If another writes between two pages, the first page's version makes the next write fail, as it should.
            conversation.version = conversation.version or page.version
            for message in page.messages:
                yield message
            if not page.next_page_token:
                return
            request.page_token = page.next_page_token
