"""One turn: gathers what the engine needs from all three zones, runs it, and stages the record."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass, replace

from tercet_server.access.caller import Caller
from tercet_server.context import engine
from tercet_server.context.budget import calibrated
from tercet_server.context.digest import Digest
from tercet_server.context.models import find_model
from tercet_server.context.parts import Part
from tercet_server.context.sources import Brief, Recalled
from tercet_server.context.tokens import token_counter
from tercet_server.context.turn import Setup, Turn
from tercet_server.context.view import State, View
from tercet_server.formats import format_for
from tercet_server.knowledge.recalling import Recall
from tercet_server.knowledge.service import Knowledge
from tercet_server.runtime.settings import Settings
from tercet_server.sessions import ingest, log, rewinds
from tercet_server.sessions.cache import SessionState
from tercet_server.sessions.log import StoredMessage
from tercet_server.sessions.narrator import read_narrative
from tercet_server.sessions.opening import policy_of
from tercet_server.sessions.recording import record
from tercet_server.sessions.records import ContextRecord
from tercet_server.sessions.request import AssembleRequest, Sizing
from tercet_server.sessions.store import SessionWrite
from tercet_server.storage.database import Database
from tercet_server.tasks.service import Tasks


@dataclass(frozen=True)
class Dependencies:
    database: Database
    settings: Settings
    tasks: Tasks
    knowledge: Knowledge


class Assembly:
    def __init__(
        self, zones: Dependencies, caller: Caller, desk: SessionState, change: SessionWrite, ask: AssembleRequest
    ) -> None:
        self._zones, self._caller, self._desk, self._change, self._ask = zones, caller, desk, change, ask
        self._session = session = change.session
        self._last = last = desk.context
        self._view = last.view if last else View()
        self._policy = policy_of(session.policy)
        self._sizing = ask.sizing.or_else(Sizing(**last.frame.sizing)) if last else ask.sizing
        self._model = find_model(self._sizing.model, self._sizing.window or 0, zones.settings.windows)
        self._provider = format_for(session.format, self._model, self._policy.template)
        self._tokenizer = zones.settings.tokenizers.get(self._model.name)
        self._afresh = self._rewound = False
        self.brief: Brief | None = None
        self.numbers: list[int] = []
        self.new_parts: list[Part] = []

    def context(self) -> ContextRecord:
        ask, session, zones = self._ask, self._session, self._zones
        # A query given outright is searched for while the messages are parsed and counted.
        recall = self._begin_recall([ask.query]) if ask.query is not None else None
        fresh, self.numbers = ingest.append_messages(self._change, ask.batch, self._provider)
        new = [*self._unseen(), *fresh]
        self._desk.keep(new)
        self.new_parts = parts = [part for message in new for part in message.parts(self._provider)]
        self.brief = zones.tasks.brief(self._caller, session.task_id) if session.task_id else None
        recall = self._begin_recall(_default_query(parts, self.brief)) if ask.query is None else recall
        shown = self._view.notes
        withdrawn = frozenset(zones.knowledge.withdrawn(self._caller, session.spaces, shown) if shown else ())
        state = self._corrected_state(new)
        budget = self._sizing.planned(self._model, self._policy, state, ask.correction.raised_output)
        turn = Turn(
            new=parts,
            budget=budget,
            model=f"{self._model.name} {self._policy.template}",
            format=self._provider,
            counter=token_counter(self._tokenizer),
            policy=self._policy,
            setup=self._setup(),
            read=self._read,
            digest=Digest if self._afresh else functools.partial(self._desk.read_digest, zones.database, session),
            narrative=lambda: "" if self._rewound else read_narrative(zones.database, session).text,
            recalled=functools.cache(lambda: self._recalled(recall, withdrawn)),
            brief=self.brief,
            withdrawn=withdrawn,
            instructions=ask.instructions,
            compact=ask.compact,
            rewound=self._rewound,
            factor=state.factor,
        )
        outcome = engine.assemble(replace(self._view, state=state), turn)
        exact = bool(self._tokenizer) or self._model.starting_factor == 1
        context = record(self._change, self._desk, outcome, turn, self._provider, self._sizing, exact)
        if outcome.digest or self._afresh:
            self._change.working_text("digest", outcome.digest.written() if outcome.digest else None)
            self._desk.digest = self._change.columns["digest"], outcome.digest or Digest()
        self._desk.settle(context, new)
        return context

    def _unseen(self) -> list[StoredMessage]:
        """Messages stored since the last context. After a rewind into what is summarised, the whole log."""
        session, database, now_to = self._session, self._zones.database, self._change.rewound_to
        if session.length == session.context and now_to is None:
            return []
        with database.read() as connection:
            targets = [to for to in (now_to, rewinds.earliest_since_context(connection, session)) if to is not None]
        if targets and self._last:
            self._rewound = True
            self._change.working_text("narrative", None)
            self._view = rewinds.cut_back(self._view, min(targets), self._desk.read_digest(database, session).upto)
            self._afresh = not self._view.fragments
        after, until = 0 if self._afresh else session.context, session.length if now_to is None else now_to
        with database.read() as connection:
            return log.live_between(connection, session, after + 1, until)

    def _read(self, numbers: Iterable[int]) -> list[Part]:
        messages = self._desk.read(self._zones.database, self._session, numbers)
        return [part for message in messages for part in message.parts(self._provider)]

    def _begin_recall(self, query: list[str]) -> Recall | None:
        if not (self._session.spaces and self._policy.recall_limit):
            return None
        implicit, limit = self._ask.query is None, self._policy.recall_limit
        return self._zones.knowledge.begin_recall(
            self._caller, self._session.spaces, query, implicit=implicit, limit=limit
        )

    def _recalled(self, recall: Recall | None, withdrawn: frozenset[str]) -> Recalled:
        if recall is None:
            return Recalled()
        # A withdrawn note is left out, or its successor would pass for its duplicate.
        shown = {id: passage for id, passage in self._view.notes.items() if id not in withdrawn}
        return recall.finish(shown)

    def _corrected_state(self, new: list[StoredMessage]) -> State:
        """The engine's state, with what usage and errors have taught about the model."""
        state, last, correction = self._view.state, self._last, self._ask.correction
        same_sizing = last is not None and last.frame.sizing == vars(self._sizing)
        if last is None or last.frame.sizing["model"] != self._sizing.model:
            state = replace(state, factor=1.0 if self._tokenizer else self._model.starting_factor, ceiling=0)
        elif self._model.name or state.factor > 1:
            # Only the first reply can have come from the last context.
            replies = (message.details["usage"] for message in new if "usage" in message.details)
            if reported := self._ask.usage or (0 if self._afresh else next(replies, 0)):
                state = replace(state, factor=calibrated(state.factor, last.view.tokens, reported))
        return replace(
            state,
            factor=max(state.factor, correction.factor),
            ceiling=correction.ceiling or state.ceiling,
            refused_tokens=correction.refused_tokens or (state.refused_tokens if same_sizing else 0),
            media_from=self._session.length + 1 if correction.drop_media else state.media_from,
        )

    def _setup(self) -> Setup:
        stored = self._desk.setup[1]
        if (sent := stored.after(self._ask)) != stored:
            self._change.working_text("setup", sent.written())
            self._desk.setup = self._change.columns["setup"], sent
        return sent.setup


def _default_query(new: list[Part], brief: Brief | None) -> list[str]:
    spoken = [part for part in new if part.kind in ("text", "call") and part.role != "system"]
    # What the user asked says more than what the agent said, and that more than a call's arguments.
    newest = max(reversed(spoken), key=lambda part: (part.role == "user", part.kind == "text"), default=None)
    return [newest.text[:2000] if newest else "", brief.open_step if brief else "", brief.goal if brief else ""]
