"""What agents were told, and why. Wherever a call takes a session, task or context, its id will do."""

from collections.abc import Mapping
from datetime import datetime

from tercet import wire
from tercet.audit_records import (
    ContextSummary,
    Explanation,
    Holding,
    MessageHit,
    Overview,
    SessionSummary,
    Told,
    TranscriptEntry,
    Verification,
)
from tercet.errors import InvalidInput, NotFound
from tercet.operation import Handle, HasId, Steps, Transport, ask, collect, id_of, operation
from tercet.v1 import audit_pb2 as pb


class AuditCalls[Mode: Transport](Handle[Mode]):
    @operation
    def find_sessions(
        self,
        *,
        agent: str | None = None,
        name: str | None = None,
        task: HasId | str | None = None,
        subject: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        limit: int | None = None,
    ) -> Steps[list[SessionSummary]]:
        """Newest first; `since` and `until` bound their creation. An agent's token finds only its own."""
        request = wire.encode(
            pb.ListSessionsRequest,
            agent=agent,
            name=name,
            task_id=id_of(task),
            subject=subject,
            since=since,
            until=until,
        )
        return (yield from collect(request, "sessions", SessionSummary, limit))

    @operation
    def search(
        self,
        query: str,
        limit: int = 10,
        *,
        agent: str | None = None,
        task: HasId | str | None = None,
        subject: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        for_session: HasId | str | None = None,
    ) -> Steps[list[MessageHit]]:
        """Finds words in the messages of every session that the token may read, best first.

        If the hits go to a model, pass its session as `for_session`, so that it is shown no other person's messages.
        """
        if "" in (agent, task, subject, for_session):
            raise InvalidInput("A filter is empty, and would match every session; give it a value, or leave it out.")
        filters = {"agent": agent, "task_id": id_of(task), "subject": subject, "since": since, "until": until}
        request = wire.encode(
            pb.SearchMessagesRequest, query=query, limit=limit, for_session=id_of(for_session), **filters
        )
        return [wire.decode(MessageHit, hit) for hit in (yield from ask(request, pb.SearchMessagesResponse)).hits]

    @operation
    def find_contexts(
        self,
        *,
        session: HasId | str | None = None,
        task: HasId | str | None = None,
        agent: str | None = None,
        subject: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        newest_first: bool = False,
        limit: int | None = None,
    ) -> Steps[list[ContextSummary]]:
        """The contexts of a session, task, agent or subject, by time."""
        request = wire.encode(
            pb.ListContextsRequest,
            session_id=id_of(session),
            task_id=id_of(task),
            agent=agent,
            subject=subject,
            since=since,
            until=until,
            newest_first=newest_first,
        )
        return (yield from collect(request, "contexts", ContextSummary, limit))

    @operation
    def transcript(
        self, session: HasId | str, *, after: int = 0, limit: int | None = None
    ) -> Steps[list[TranscriptEntry]]:
        """What followed the entry `after`: messages, rewound ones included, contexts and rewinds."""
        request = wire.encode(pb.ListTranscriptRequest, session_id=id_of(session), after=after)
        return (yield from collect(request, "entries", TranscriptEntry, limit))

    @operation
    def explain(self, context: HasId | str) -> Steps[Explanation]:
        """Each part of a context with its sources, tokens and reason, and what was cut or left out."""
        request = wire.encode(pb.ExplainContextRequest, context_id=id_of(context))
        return wire.decode(Explanation, (yield from ask(request, pb.Explanation)))

    @operation
    def holdings(self, source: str, *, held: bool | None = None, limit: int | None = None) -> Steps[list[Holding]]:
        """For the id of a constraint or a note, the contexts that held it and those that left it out."""
        request = wire.encode(pb.ListHoldingsRequest, source=source, held=held)
        return (yield from collect(request, "holdings", Holding, limit))

    @operation
    def told(
        self,
        agent: str,
        at: datetime | None = None,
        rule: str | None = None,
        *,
        session: HasId | str | None = None,
        task: HasId | str | None = None,
    ) -> Steps[Told]:
        """What the agent had last been told at that moment, who had changed its task, and whether `rule` was in it.

        `rule` is a constraint's id, words that pick out one of the task's constraints, or a note's id.
        """
        request = wire.encode(
            pb.GetToldRequest, agent=agent, at=at, rule=rule, session_id=id_of(session), task_id=id_of(task)
        )
        return wire.decode(Told, (yield from ask(request, pb.Told)))

    @operation
    def overview(
        self,
        *,
        since: datetime | None = None,
        until: datetime | None = None,
        agent: str | None = None,
        task: HasId | str | None = None,
        subject: str | None = None,
        session: HasId | str | None = None,
    ) -> Steps[Overview]:
        """The tokens that were sent and that would have been, cache reuse and the saving, by day, agent and model."""
        filters = {"agent": agent, "task_id": id_of(task), "subject": subject, "session_id": id_of(session)}
        request = wire.encode(pb.GetOverviewRequest, since=since, until=until, **filters)
        return wire.decode(Overview, (yield from ask(request, pb.Overview)))

    @operation
    def verify(self, chain: HasId | str, head: str | None = None) -> Steps[Verification]:
        """Recomputes a session's or a task's hash chain, which must pass through `head` if one is given."""
        return (yield from verify_chain(id_of(chain), head))

    @operation
    def verify_all(
        self, heads: Mapping[str, str] | None = None, *, subject: str | None = None
    ) -> Steps[list[Verification]]:
        """Verifies every session and task. `heads`, by id from an earlier run, also shows chains cut or removed."""
        request = wire.encode(pb.VerifyChainsRequest, subject=subject)
        found = {result.id: result for result in (yield from collect(request, "verifications", Verification))}
        for id, head in (heads or {}).items():
            if id not in found or (found[id].ok and found[id].head != head):
                try:
                    found[id] = yield from verify_chain(id, head)
                except NotFound:
                    found[id] = Verification(id, False, 0, "", 1, "The whole chain is missing.")
        return list(found.values())


def verify_chain(id: str | None, head: str | None) -> Steps[Verification]:
    request = wire.encode(pb.VerifyChainRequest, id=id, head=head)
    return wire.decode(Verification, (yield from ask(request, pb.Verification)))
