"""Builds a context afresh: shares out the room, then lays the parts out in order."""

from dataclasses import replace

from tercet.errors import BudgetTooSmall
from tercet_server.context import pin, render
from tercet_server.context.allotment import Allotment
from tercet_server.context.budget import in_model_tokens
from tercet_server.context.material import Material
from tercet_server.context.rounds import Round, parts_of, settle_hosted, total, with_valid_items
from tercet_server.context.summary import write_summary
from tercet_server.context.view import Cut, Fragment, View

# Framing is only estimated while room is shared out, so a try can overshoot. The last is the least that can be sent.
_TRIES = (1, 0.95, 0.8, 0.5, 0)


def rewrite(material: Material, size: float | None) -> View:
    """A view of about `size` tokens; with None, a compaction to the policy's target."""
    turn = material.turn
    for fraction in _TRIES:
        view = _laid_out(material, Allotment(material, turn.limit * fraction, size))
        tokens = in_model_tokens(view.tokens, turn.factor)
        if tokens <= turn.budget.limit and (not fraction or turn.format.accepts(view.image_sides, view.size_bytes)):
            return view
    raise BudgetTooSmall(
        f"The system prompt, tools, task and pinned messages need a budget of {tokens:,} tokens, "
        f"and this one is {turn.budget.limit:,}. Raise it, or pin less.",
        tokens,
    )


def _laid_out(material: Material, allotment: Allotment) -> View:
    turn, forms, folded = material.turn, allotment.forms, allotment.folded
    gone = [round for round in material.rounds if round not in forms]
    kept = with_valid_items([forms[round] for round in material.rounds if round in forms], ())
    kept, open_hosted = settle_hosted(kept, (), turn.format.resumes_hosted_calls and not material.late)
    body = render.rounds(turn, kept, (), material.state.opening)

    standing = []
    if turn.brief and folded.progress:
        text = pin.progress_text(folded.progress, len(turn.brief.progress) - len(folded.progress))
        standing.append(render.said(turn, "progress", "plan", text, [turn.brief.id]))
    if gone or material.had_summary or any(part.stage in ("clear", "replace") for part in parts_of(kept)):
        standing.append(_summary(material, kept, gone, allotment.summary_tokens))
    # They follow the opening, unless it is last: there the model looks for what to answer.
    at = max((i + 1 for i, fragment in enumerate(body) if fragment.kind == "opening"), default=0) % max(1, len(body))
    if open_hosted:  # nothing may follow an open hosted call
        body[at:at] = standing + allotment.notes
    else:
        body = render.before_request([*body[:at], *standing, *body[at:]], allotment.notes)

    fragments = [*material.tools, *material.system(folded.constraints), *body, *material.late]
    omitted = [*folded.omitted, *allotment.unshown_notes]
    if gone:
        omitted.append(Cut(f"{gone[0].refs[0]}-{gone[-1].refs[-1]}", "collapse", total(gone, turn.counter, 1000)))
    state = replace(material.state, open_hosted=tuple(open_hosted))
    return View(omitted=tuple(omitted)).extended(render.bridged(turn, "start", fragments, close=not open_hosted), state)


def _summary(material: Material, kept: list[Round], gone: list[Round], tokens: float) -> Fragment:
    turn, digest = material.turn, material.digest
    count = digest.turns - sum(round.kind == "reply" for round in kept if gone)
    covers = f"turns 1 to {max(1, count)}, from {digest.since}"
    if last := next((part.origin for part in reversed(parts_of(gone or material.rounds)) if part.origin), None):
        covers += f" to {last.time:%Y-%m-%d %H:%M} UTC, up to m{last.number}"
    summary = write_summary(digest, parts_of(kept), covers, turn.narrative(), tokens - 10, turn.counter)
    return render.own(turn, "summary", "summary", summary, [f"m1-m{digest.upto}"])
