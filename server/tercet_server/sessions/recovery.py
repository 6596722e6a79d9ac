"""Decides what to try after a model call overflows or its reply is cut off."""

from dataclasses import dataclass, replace

from tercet.errors import InvalidInput
from tercet_server.context.budget import MAX_TOKENS
from tercet_server.context.turn import Compact
from tercet_server.formats.base import MessageFormat, Unwrapped
from tercet_server.formats.errors import Overflow
from tercet_server.sessions.records import ContextRecord
from tercet_server.sessions.request import AssembleRequest, Correction

_MAX_OVERFLOWS = _MAX_RESUMES = 3
_RESUME = "Your reply was cut off by the output limit. Go on from exactly where it stopped, in smaller steps."


@dataclass(frozen=True)
class Attempts:
    overflows: int = 0
    resumes: int = 0
    raised_output_tokens: int = 0

    def __post_init__(self) -> None:
        if not all(0 <= count <= MAX_TOKENS for count in vars(self).values()):
            raise InvalidInput("`attempts` must be what the last ReportOutcome returned.")


@dataclass(frozen=True)
class Step:
    attempts: Attempts
    request: AssembleRequest | None = None  # None ends the call
    keeps_reply: bool = False


def after_overflow(overflow: Overflow | None, last: ContextRecord, attempts: Attempts, instructions: str) -> Step:
    """The first retry compacts and corrects the count, the second lowers the budget, and the third keeps one turn."""
    if overflow is None or attempts.overflows >= _MAX_OVERFLOWS:
        return Step(attempts)
    first = attempts.overflows == 0
    measured = 1.02 * overflow.input_tokens / last.view.tokens
    if overflow.media and first:
        correction = Correction(drop_media=True)
    else:
        budget = last.frame.budget
        expected = max(budget.window, last.view.tokens + budget.max_output)
        explained = first and (overflow.input_tokens or 0 < overflow.limit < expected)
        correction = Correction(min(10, measured), overflow.limit, 0 if explained else last.view.tokens)
    correction = replace(correction, raised_output=attempts.raised_output_tokens)
    compact = Compact.FULL if attempts.overflows == _MAX_OVERFLOWS - 1 else Compact.NOW
    request = AssembleRequest(query="", instructions=instructions, compact=compact, correction=correction)
    return Step(replace(attempts, overflows=attempts.overflows + 1), request)


def after_reply(
    reply: Unwrapped, last: ContextRecord, format: MessageFormat, attempts: Attempts, instructions: str, shown: bool
) -> Step:
    """Raises the output limit once, then asks the model to resume. A reply that was `shown` is never started again."""
    if not (reply.cut_off or reply.paused):
        return Step(attempts, keeps_reply=True)
    if reply.cut_off and (higher := with_higher_limit(last, format, attempts, instructions, shown)).request:
        if not shown:
            return higher
        attempts = higher.attempts
    if attempts.resumes >= _MAX_RESUMES:
        return Step(attempts, keeps_reply=True)
    correction = Correction(raised_output=attempts.raised_output_tokens)
    request = AssembleRequest(query="", instructions=_RESUME if reply.cut_off else "", correction=correction)
    return Step(replace(attempts, resumes=attempts.resumes + 1), request, keeps_reply=True)


def with_higher_limit(
    last: ContextRecord, format: MessageFormat, attempts: Attempts, instructions: str, streamed: bool = False
) -> Step:
    """The same request with a higher output limit, once. For structured output, which cannot resume, it is all."""
    used, model = last.frame.budget.max_output, format.model
    most = min(4 * used, model.output_limit or 4 * used, (model.window or 8 * used) // 2)
    if used <= format.rules.max_unstreamed_output and not streamed:
        most = min(most, format.rules.max_unstreamed_output)
    if attempts.raised_output_tokens or attempts.resumes or most <= 1.2 * used:
        return Step(attempts)
    request = AssembleRequest(query="", instructions=instructions, correction=Correction(raised_output=most))
    return Step(replace(attempts, raised_output_tokens=most), request)
