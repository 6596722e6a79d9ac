"""One turn: an `AssembleContext` call, from the session's row to the stored context."""

from dataclasses import replace

from tercet_server.access.caller import Caller
from tercet_server.access.idempotency import IdempotencyKey
from tercet_server.context import engine
from tercet_server.context.turn import Rewrite, Turn
from tercet_server.sessions import ingest
from tercet_server.sessions.cache import SessionState
from tercet_server.sessions.calibration import calibrated_state
from tercet_server.sessions.copies import current_parts
from tercet_server.sessions.dependencies import Dependencies
from tercet_server.sessions.history.recall import recall_earlier
from tercet_server.sessions.ingest import WriteResult
from tercet_server.sessions.loading import load_history, starting_point
from tercet_server.sessions.monitoring import TurnTrace
from tercet_server.sessions.recording import stage_context
from tercet_server.sessions.request import AssembleRequest, target_of
from tercet_server.sessions.retrieval import retrieve
from tercet_server.sessions.store import Session, SessionWrite


def take_turn(
    dependencies: Dependencies,
    caller: Caller,
    session: Session,
    cached: SessionState,
    request: AssembleRequest,
    idempotency: IdempotencyKey,
    trace: TurnTrace,
) -> tuple[WriteResult, Turn]:
    """Nothing is stored before the last step, so a turn that fails leaves the session as it was."""
    database, write = dependencies.database, SessionWrite(session)

    # Load: the last context, and the model and format that this one is for.
    trace.begin("load")
    cached.catch_up(database, session)
    target = target_of(session, request, cached.context, dependencies.settings)

    # Ingest: check the new messages, and decode them with any that were appended since the last context.
    trace.begin("ingest")
    appended = ingest.append_messages(database, write, request.batch, target.format)
    start = starting_point(database, cached, write, appended.messages, target)
    target = target.with_cache_ttl(request, start.unseen)
    new = current_parts(dependencies, caller, session, start.unseen, target.format)
    state = calibrated_state(start, cached.context, target, request, session)
    budget = target.budget(state, request.correction.raised_output)

    # Retrieve: the task, and the notes and earlier messages that bear on the new ones.
    trace.begin("retrieve")
    sources = retrieve(dependencies, caller, session, cached, start.view, new, request.query, target.policy)
    room = budget.trigger / state.factor - start.view.tokens - target.counter.parts(new, budget.trigger)
    earlier = recall_earlier(dependencies, write, start.view, new, request.query, room)

    # Build: append to the last context, or else load its messages and rewrite it.
    trace.begin("build")
    view = replace(start.view, state=replace(state, recalled_for=sources.recalled_for))
    turn = Turn(
        new=new,
        budget=budget,
        format=target.format,
        counter=target.counter,
        policy=target.policy,
        setup=cached.update_setup(write, request),
        brief=sources.brief,
        recalled=sources.recalled,
        earlier=earlier,
        withdrawn=sources.withdrawn,
        instructions=request.instructions,
        compact=request.compact,
        rewound=start.rewound and not start.resumed,
        factor=state.factor,
    )
    outcome = engine.try_append(view, turn)
    if outcome is None:
        outcome = engine.rewrite(view, turn, load_history(dependencies, caller, cached, session, start, turn))
    elif start.resumed:  # it extends an earlier context than the last, so its record holds the whole view
        outcome = replace(outcome, added=outcome.view.fragments, rewrite=Rewrite.REWIND)

    # Commit: the messages and the context's record, in one transaction.
    trace.begin("commit")
    context = stage_context(write, cached, start, turn, outcome, target)
    result = ingest.commit(dependencies, caller, write, appended, idempotency, context)
    cached.advance(context, start.unseen)
    trace.end(start.view, turn, context)
    return result, turn
