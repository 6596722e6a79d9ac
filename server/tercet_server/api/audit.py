"""The Audit service."""

from tercet import wire
from tercet.v1 import audit_pb2 as pb
from tercet_server.access.caller import AUDITORS, EVERYONE, Caller
from tercet_server.api.routing import allow, page_of
from tercet_server.audit.message_search import MessageQuery
from tercet_server.audit.overview import OverviewFilter
from tercet_server.audit.search import ContextFilter, SessionFilter
from tercet_server.audit.told import Question
from tercet_server.runtime.backend import Backend


class AuditHandlers:
    service = pb.DESCRIPTOR.services_by_name["Audit"]

    def __init__(self, backend: Backend) -> None:
        self._audit = backend.audit

    @allow(*EVERYONE)
    def list_sessions(self, caller: Caller, request: pb.ListSessionsRequest) -> pb.ListSessionsResponse:
        found, token = self._audit.find_sessions(caller, wire.decode(SessionFilter, request), page_of(request))
        return wire.encode(pb.ListSessionsResponse, sessions=found, next_page_token=token)

    @allow(*EVERYONE)
    def list_contexts(self, caller: Caller, request: pb.ListContextsRequest) -> pb.ListContextsResponse:
        found, token = self._audit.find_contexts(caller, wire.decode(ContextFilter, request), page_of(request))
        return wire.encode(pb.ListContextsResponse, contexts=found, next_page_token=token)

    @allow(*EVERYONE)
    def list_transcript(self, caller: Caller, request: pb.ListTranscriptRequest) -> pb.ListTranscriptResponse:
        found, token = self._audit.transcript(caller, request.session_id, page_of(request), request.after)
        return wire.encode(pb.ListTranscriptResponse, entries=found, next_page_token=token)

    @allow(*EVERYONE)
    def search_messages(self, caller: Caller, request: pb.SearchMessagesRequest) -> pb.SearchMessagesResponse:
        hits = self._audit.message_search.search(caller, wire.decode(MessageQuery, request))
        return wire.encode(pb.SearchMessagesResponse, hits=hits)

    @allow(*EVERYONE)
    def explain_context(self, caller: Caller, request: pb.ExplainContextRequest) -> pb.Explanation:
        return wire.encode(pb.Explanation, self._audit.explain(caller, request.context_id))

    @allow(*AUDITORS)
    def list_holdings(self, caller: Caller, request: pb.ListHoldingsRequest) -> pb.ListHoldingsResponse:
        held = request.held if request.HasField("held") else None
        found, token = self._audit.holdings(caller, request.source, held, page_of(request))
        return wire.encode(pb.ListHoldingsResponse, holdings=found, next_page_token=token)

    @allow(*EVERYONE)
    def get_told(self, caller: Caller, request: pb.GetToldRequest) -> pb.Told:
        return wire.encode(pb.Told, self._audit.told(caller, wire.decode(Question, request)))

    @allow(*EVERYONE)
    def get_overview(self, caller: Caller, request: pb.GetOverviewRequest) -> pb.Overview:
        return wire.encode(pb.Overview, self._audit.overview(caller, wire.decode(OverviewFilter, request)))

    @allow(*EVERYONE)
    def verify_chain(self, caller: Caller, request: pb.VerifyChainRequest) -> pb.Verification:
        return wire.encode(pb.Verification, self._audit.verify(caller, request.id, request.head))

    @allow(*AUDITORS)
    def verify_chains(self, caller: Caller, request: pb.VerifyChainsRequest) -> pb.VerifyChainsResponse:
        found, token = self._audit.verify_all(caller, request.subject, page_of(request))
        return wire.encode(pb.VerifyChainsResponse, verifications=found, next_page_token=token)
