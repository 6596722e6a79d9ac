"""Lets the caller's own model write the summary, so that the server needs no key.

The request is the newest context plus one instruction, so the provider's cache pays for most of it.
"""

import time
from collections.abc import Sequence
from dataclasses import replace

from tercet import jsontext
from tercet_server.common.ids import IdKind
from tercet_server.context import validity
from tercet_server.context.render import BRIDGES
from tercet_server.context.summary.state import LLMSummary
from tercet_server.formats.base import Edge, MessageFormat, Unwrapped
from tercet_server.formats.parts import Kind, Part, Role
from tercet_server.sessions.llm_summary.prompt import grounded, instructions_for, is_nearly_full
from tercet_server.sessions.records import ContextRecord

_PREFACE = "Pause the work. This conversation is about to be compacted. "
_BREAKER_FAILURES, _BREAKER_SECONDS = 3, 300
_MOST_SOURCES = 500
_UNNAMED = "the caller's model"


def is_due(context: ContextRecord, stored: LLMSummary) -> bool:
    """Once between two compactions, and after three failures in a row only after a pause."""
    resting = stored.failures >= _BREAKER_FAILURES and time.time() - stored.failed_at < _BREAKER_SECONDS
    return is_nearly_full(context) and stored.written_at < context.base and not resting


def summary_request(context: ContextRecord, format: MessageFormat, task_instructions: str) -> bytes | None:
    """None where nothing may follow the context, or where it draws on more notes than each turn can check."""
    if context.view.state.open_hosted or len(_sources(context)) > _MOST_SOURCES:
        return None
    last = context.view.fragments[-1].last_role or Edge.START
    parts = [Part(Kind.TEXT, role, BRIDGES[role]) for role in validity.roles_between(format, last, Role.USER)]
    parts.append(Part(Kind.TEXT, Role.USER, _PREFACE + instructions_for(context, task_instructions)))
    added = [jsontext.dump(message) for part in parts for message in format.encode([part])]
    return replace(context, messages=b",".join([context.messages, *added])).request()


def summary_from(
    reply: Sequence[Unwrapped], context: ContextRecord, format: MessageFormat, earlier: LLMSummary
) -> LLMSummary:
    """The new summary, or the earlier one marked as failed if the reply is missing, cut off or not borne out."""
    parts = [part for element in reply for message in element.messages for part in format.decode(message)]
    complete = not any(element.cut_off for element in reply) and all(part.kind is not Kind.CALL for part in parts)
    written = "\n".join(part.text for part in parts if part.kind is Kind.TEXT) if complete else ""
    if text := grounded(written, context.request().decode()):
        author = context.frame.sizing.model or _UNNAMED
        return LLMSummary(context.newest_message, text, author, written_at=context.number, sources=_sources(context))
    return replace(earlier, failures=earlier.failures + 1, failed_at=time.time(), written_at=context.number)


def _sources(context: ContextRecord) -> list[str]:
    held = {id for fragment in context.view.fragments for id in fragment.held}
    return sorted(id for id in held if IdKind.NOTE.names(id) or IdKind.TASK.names(id))
