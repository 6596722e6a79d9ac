"""The Knowledge service."""

from typing import Any

from tercet import wire
from tercet.errors import InvalidInput
from tercet.notes import MAX_METADATA_BYTES, Draft, Note
from tercet.v1 import knowledge_pb2 as pb
from tercet_server.access.caller import EVERYONE, WRITERS, Caller
from tercet_server.api.routing import allow, idempotency_of, page_of
from tercet_server.common import checks
from tercet_server.knowledge.filters import NoteFilter
from tercet_server.knowledge.store import NoteChange
from tercet_server.knowledge.writing import MAX_CALL_NOTES
from tercet_server.runtime.backend import Backend


class KnowledgeHandlers:
    service = pb.DESCRIPTOR.services_by_name["Knowledge"]

    def __init__(self, backend: Backend) -> None:
        self._knowledge = backend.knowledge

    @allow(*WRITERS)
    def remember(self, caller: Caller, request: pb.RememberRequest) -> pb.RememberResponse:
        # One more than a call takes is enough to have it refused.
        drafts = [_decode(Draft, note) for note in request.notes[: MAX_CALL_NOTES + 1]]
        ids = self._knowledge.remember(caller, request.space, drafts, idempotency_of(caller, request))
        return pb.RememberResponse(ids=ids)

    @allow(*EVERYONE)
    def recall(self, caller: Caller, request: pb.RecallRequest) -> pb.RecallResponse:
        hits = self._knowledge.recall(
            caller,
            request.spaces,
            request.query,
            request.limit or 10,
            _filter(request),
            request.min_relevance,
            request.neighbours,
        )
        return wire.encode(pb.RecallResponse, hits=hits, degraded=hits.degraded, missing_spaces=hits.missing_spaces)

    @allow(*EVERYONE)
    def get_note(self, caller: Caller, request: pb.GetNoteRequest) -> pb.Note:
        return wire.encode(pb.Note, self._knowledge.get(caller, request.id))

    @allow(*EVERYONE)
    def list_notes(self, caller: Caller, request: pb.ListNotesRequest) -> pb.ListNotesResponse:
        where = _filter(request)
        return _listed(*self._knowledge.notes(caller, request.space, where, request.include_ended, page_of(request)))

    @allow(*EVERYONE)
    def list_note_versions(self, caller: Caller, request: pb.ListNoteVersionsRequest) -> pb.ListNotesResponse:
        return _listed(*self._knowledge.versions(caller, request.id, page_of(request)))

    @allow(*EVERYONE)
    def count_notes(self, caller: Caller, request: pb.CountNotesRequest) -> pb.NoteCount:
        return pb.NoteCount(count=self._knowledge.count(caller, request.space, _filter(request)))

    @allow(*WRITERS)
    def update_note(self, caller: Caller, request: pb.UpdateNoteRequest) -> pb.Note:
        change = _decode(NoteChange, request.change)
        return wire.encode(pb.Note, self._knowledge.update(caller, request.id, change, idempotency_of(caller, request)))

    @allow(*WRITERS)
    def update_notes(self, caller: Caller, request: pb.UpdateNotesRequest) -> pb.NoteCount:
        change, idempotency = _decode(NoteChange, request.change), idempotency_of(caller, request)
        return pb.NoteCount(
            count=self._knowledge.update_where(caller, request.space, _filter(request), change, idempotency)
        )

    @allow(*WRITERS)
    def forget(self, caller: Caller, request: pb.ForgetRequest) -> pb.NoteCount:
        id = request.id if request.HasField("id") else None
        space = request.space if request.HasField("space") else None
        return pb.NoteCount(
            count=self._knowledge.forget(caller, id, space, _filter(request), idempotency_of(caller, request))
        )

    @allow(*EVERYONE)
    def list_spaces(self, caller: Caller, request: pb.ListSpacesRequest) -> pb.ListSpacesResponse:
        spaces, token = self._knowledge.spaces(caller, page_of(request))
        return wire.encode(pb.ListSpacesResponse, spaces=spaces, next_page_token=token)


def _decode[R](record_type: type[R], message: Any) -> R:
    if len(message.metadata_json) > 10 * MAX_METADATA_BYTES:
        raise InvalidInput(f"Metadata can have at most {MAX_METADATA_BYTES:,} bytes.")
    if message.metadata_json:
        checks.parse_json(message.metadata_json, "The metadata")
    return wire.decode(record_type, message)


def _filter(request: Any) -> NoteFilter:
    return _decode(NoteFilter, request.filter)


def _listed(notes: list[Note], token: str) -> pb.ListNotesResponse:
    return wire.encode(pb.ListNotesResponse, notes=notes, next_page_token=token)
