"""One turn: gathers what the engine needs from all three zones, runs it, and stages the record."""

import functools
import json
from collections.abc import Iterable
from concurrent.futures import Executor, Future
from dataclasses import dataclass, replace
from typing import Any

from sqlalchemy import func, select

from tercet.errors import InvalidInput
from tercet_server import checks
from tercet_server.access.caller import Caller
from tercet_server.context import engine
from tercet_server.context.budget import calibrated
from tercet_server.context.digest import Digest
from tercet_server.context.meter import meter_for
from tercet_server.context.models import find_model
from tercet_server.context.parts import Part, number_of
from tercet_server.context.sources import Brief, Recalled
from tercet_server.context.turn import Setup, Turn
from tercet_server.context.view import State, View
from tercet_server.knowledge.service import Knowledge
from tercet_server.sessions import intake, log, records
from tercet_server.sessions.ask import Ask, Sizing
from tercet_server.sessions.desk import Desk, provider_for
from tercet_server.sessions.log import Logged
from tercet_server.sessions.narrator import read_narrative
from tercet_server.sessions.opening import policy_of
from tercet_server.sessions.recording import record
from tercet_server.sessions.records import Recorded
from tercet_server.sessions.store import Change
from tercet_server.sessions.tables import entries
from tercet_server.settings import Settings
from tercet_server.storage import texts
from tercet_server.storage.database import Database
from tercet_server.tasks.service import Tasks


@dataclass(frozen=True)
class Zones:
    database: Database
    settings: Settings
    tasks: Tasks
    knowledge: Knowledge
    recalls: Executor


class Assembly:
    def __init__(self, zones: Zones, caller: Caller, desk: Desk, change: Change, ask: Ask) -> None:
        self._zones, self._caller, self._desk, self._change, self._ask = zones, caller, desk, change, ask
        self._session = session = change.session
        self._last = last = desk.context
        self._view = last.view if last else View()
        self._policy = policy_of(session.policy)
        self._sizing = ask.sizing.or_else(Sizing(**last.frame.sizing)) if last else ask.sizing
        self._model = find_model(self._sizing.model, self._sizing.window or 0, zones.settings.windows)
        self._provider = provider_for(session.format, self._model, self._policy.template)
        self._tokenizer = zones.settings.tokenizers.get(self._model.name)
        self._afresh = self._rewound = False
        self.brief: Brief | None = None
        self.numbers: list[int] = []

    def context(self) -> Recorded:
        ask, session, zones = self._ask, self._session, self._zones
        # A query given outright is embedded while the messages are parsed and counted.
        recalled = self._recall([ask.query]) if ask.query is not None else None
        fresh, self.numbers = intake.take(self._change, ask.batch, self._provider)
        new = [*self._unseen(), *fresh]
        self._desk.keep(new)
        parts = [part for message in new for part in message.parts(self._provider)]
        self.brief = zones.tasks.brief(self._caller, session.task_id) if session.task_id else None
        query = _default_query(parts, self.brief) if ask.query is None else [ask.query]
        recalled = recalled or self._recall(query)
        shown = self._view.notes
        if withdrawn := frozenset(zones.knowledge.withdrawn(self._caller, session.spaces, shown) if shown else ()):
            recalled = self._recall(query, withdrawn)  # or a note's successor would pass for its duplicate
        state = self._corrected_state(new)
        budget = self._sizing.planned(self._model, self._policy, state, ask.correction.raised_output)
        turn = Turn(
            new=parts,
            budget=budget,
            model=f"{self._model.name} {self._policy.template}",
            format=self._provider,
            meter=meter_for(self._tokenizer),
            policy=self._policy,
            setup=self._setup(),
            read=self._read,
            digest=Digest if self._afresh else functools.partial(self._desk.read_digest, zones.database, session),
            narrative=lambda: "" if self._rewound else read_narrative(zones.database, session).text,
            recalled=functools.partial(_meanwhile, parts, recalled),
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
            self._change.working_text("digest", records.pack(vars(outcome.digest)) if outcome.digest else None)
            self._desk.digest = self._change.columns["digest"], outcome.digest or Digest()
        self._desk.settle(context, new)
        return context

    def _unseen(self) -> list[Logged]:
        """Messages stored since the last context. After a rewind into what is summarised, the whole log."""
        session, database = self._session, self._zones.database
        since, rewinds = session.context, [self._change.rewound_to]
        if session.length == session.context and rewinds == [None]:
            return []
        later = (log.in_session(session), entries.c.number > since, entries.c.kind == "rewind")
        with database.read() as connection:
            rewinds.append(connection.execute(select(func.min(entries.c.parent)).where(*later)).scalar())
        target = min((number for number in rewinds if number is not None), default=None)
        if target is not None and self._last:
            self._rewound = True
            self._change.working_text("narrative", None)
            self._view = _cut_back(self._view, target, self._desk.read_digest(database, session).upto)
            if not self._view.fragments:
                self._afresh, since = True, 0
        until = session.length if self._change.rewound_to is None else self._change.rewound_to
        with database.read() as connection:
            return log.load(connection, session, entries.c.number.between(since + 1, until), entries.c.live)

    def _read(self, numbers: Iterable[int]) -> list[Part]:
        messages = self._desk.read(self._zones.database, self._session, numbers)
        return [part for message in messages for part in message.parts(self._provider)]

    def _recall(self, query: list[str], withdrawn: frozenset[str] = frozenset()) -> Future[Recalled] | None:
        spaces, limit = self._session.spaces, self._policy.recall_limit
        if not (spaces and limit and any(text.strip() for text in query)):
            return None
        shown = {id: passage for id, passage in self._view.notes.items() if id not in withdrawn}
        options: dict[str, Any] = {"implicit": self._ask.query is None, "limit": limit, "shown": shown}
        return self._zones.recalls.submit(self._zones.knowledge.for_context, self._caller, spaces, query, **options)

    def _corrected_state(self, new: list[Logged]) -> State:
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
        ask, (_, stored_json, stored) = self._ask, self._desk.setup
        setup, tools_json = stored, ask.tools_json or stored_json
        if tools_json != stored_json:
            tools = checks.parse_json(tools_json, "`tools`")
            if not isinstance(tools, list):
                raise InvalidInput("`tools` must be a list.")
            tools = json.loads(json.dumps(tools, ensure_ascii=False).encode(errors="replace"))
            setup = replace(setup, tools=tools, mark=texts.digest(tools_json.encode())[:12])
        if ask.sections is not None:
            setup = replace(setup, sections=ask.sections)
        if ask.dynamic_sections is not None:
            setup = replace(setup, dynamic_sections=ask.dynamic_sections)
        if setup != stored:
            fields = {name: value for name, value in vars(setup).items() if name != "tools"}
            self._change.working_text("setup", records.pack(fields | {"tools_json": tools_json}))
            self._desk.setup = self._change.columns["setup"], tools_json, setup
        return setup


def _meanwhile(new: list[Part], recall: Future[Recalled] | None) -> Recalled:
    """Spends the wait for recall on work that a later compaction would have to do."""
    for part in new:
        if recall and not recall.done():
            part.values()
    return recall.result() if recall else Recalled()


def _default_query(new: list[Part], brief: Brief | None) -> list[str]:
    spoken = [part for part in new if part.kind in ("text", "call") and part.role != "system"]
    # What the user asked says more than what the agent said, and that more than a call's arguments.
    newest = max(reversed(spoken), key=lambda part: (part.role == "user", part.kind == "text"), default=None)
    return [newest.text[:2000] if newest else "", brief.open_step if brief else "", brief.goal if brief else ""]


def _cut_back(view: View, target: int, summarised: int) -> View:
    """The view without the messages after `target`, or an empty one if it cannot simply drop them."""
    state = view.state
    if target < max([summarised, *state.prompt, *map(number_of, state.opening)]):
        return View(State(factor=state.factor, ceiling=state.ceiling, refused_tokens=state.refused_tokens))
    fragments = tuple(
        replace(f, sources=tuple(ref for ref in f.sources if number_of(ref) <= target)) if f.is_round else f
        for f in view.fragments
    )
    return replace(view, fragments=fragments)
