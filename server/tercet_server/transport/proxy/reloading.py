"""Learns a session's log again, after the proxy was restarted."""

import json
from collections.abc import AsyncIterator, Collection

from tercet.v1 import sessions_pb2 as pb
from tercet_server.formats.endpoints.base import Endpoint
from tercet_server.formats.parts import PROMPT_CATEGORIES, Category, Json, Kind, Part
from tercet_server.transport.proxy.conversations import Call, Conversation, Logged
from tercet_server.transport.proxy.history import Outliner, decoded, outline_of_reply


async def reloaded(
    call: Call, endpoint: Endpoint, outliner: Outliner, conversation: Conversation, hidden: Collection[str]
) -> Conversation:
    prompt: list[Json] = []
    reply: list[Part] | None = None  # the parts so far of the reply that is being read
    hidden_calls: set[str] = set()
    count = 0
    async for logged in _log(call, conversation):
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
            reply, outline = None, outliner.outline(endpoint, [message])
        conversation.log.append(Logged(outline, logged.number))
        if logged.number == count:  # The first context leaves the first gap in the messages' numbers.
            conversation.opening = len(conversation.log)
    conversation.prompt = outliner.outline(endpoint, prompt).key
    return conversation


async def _log(call: Call, conversation: Conversation) -> AsyncIterator[pb.LoggedMessage]:
    request = pb.ListMessagesRequest(session_id=conversation.session_id, page_size=1000)
    while True:
        page: pb.ListMessagesResponse = await call(request)
        # If another writes between two pages, the first page's version makes the next write fail, as it should.
        conversation.version = conversation.version or page.version
        for message in page.messages:
            yield message
        if not page.next_page_token:
            return
        request.page_token = page.next_page_token
