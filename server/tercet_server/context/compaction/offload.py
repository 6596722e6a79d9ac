"""Shows what is too large as an excerpt with its ref."""

from collections.abc import Sequence
from dataclasses import replace

from tercet_server.common.delimit import delimited
from tercet_server.context.compaction.excerpt import excerpt, short_arguments
from tercet_server.context.rounds import Round, RoundKind, parts_of
from tercet_server.context.tokens import MESSAGE_TOKENS, TokenCounter
from tercet_server.context.turn import Turn
from tercet_server.context.validity import text_without_media
from tercet_server.formats.parts import Kind, Part, Ref, Role, Stage

READ_TOOL = "tercet_read"  # its pages are cut to fit already, and a ref to a page would lead in a circle
_SMALLEST = 60  # tokens; below this an excerpt saves nothing
_NOTICE_TOKENS = 35


def on_arrival(rounds: Sequence[Round], turn: Turn) -> list[Round]:
    """One turn's rounds: whole if they take under a third of the budget, unless a tool's own limit is less.

    Requests are left alone here, since a request stays whole wherever it fits.
    """
    limits = turn.policy.tool_limits

    def limited(part: Part) -> Part:
        if part.kind is Kind.RESULT and part.name in limits:
            return shorten(part, limits[part.name] / turn.factor, turn.counter)
        return part

    rounds = [round if round.pinned or not limits else round.changed(limited) for round in rounds]
    third = turn.limit / 3
    if turn.counter.content(parts_of(rounds), third) <= third:
        return rounds
    others = [round for round in rounds if round.kind is not RoundKind.REQUEST]
    squeezed = dict(zip(others, squeeze(others, turn.share("evidence") / 2, turn), strict=True))
    return [squeezed.get(round, round) for round in rounds]


def squeeze(rounds: Sequence[Round], tokens: float, turn: Turn, *, forced: bool = False) -> list[Round]:
    """Fits the rounds into `tokens` by cutting their largest parts to one length. `forced` cuts exempt tools too."""

    def may_cut(part: Part) -> bool:
        if part.kind is Kind.REASONING:
            return forced and turn.format.needs_reasoning
        return forced or not (is_exempt(part, turn) or part.name == READ_TOOL)

    free = [round for round in rounds if not round.pinned]
    sizes = {part: turn.counter.part(part, tokens) for part in parts_of(rounds)}
    flexible = sorted(sizes[part] for part in parts_of(free) if may_cut(part))
    left = tokens - MESSAGE_TOKENS * len(rounds) - (sum(sizes.values()) - sum(flexible))
    for i, size in enumerate(flexible):
        level = left / (len(flexible) - i)
        if size > level:
            break
        left -= size
    else:
        return list(rounds)

    def cut(part: Part) -> Part:
        return shorten(part, level, turn.counter) if may_cut(part) else part

    return [round if round.pinned else round.changed(cut) for round in rounds]


def squeeze_request(request: Round, tokens: float, turn: Turn) -> Round:
    """Like `squeeze`, but a request of many blocks that are each too small to cut is cut as one text."""
    [squeezed] = squeeze([request], tokens, turn, forced=True)
    parts = request.parts
    if len(parts) < 2 or squeezed.tokens(turn.counter) <= tokens:
        return squeezed
    text, media = "\n".join(part.text for part in parts), tuple(media for part in parts for media in part.media)
    whole = Part(Kind.TEXT, Role.USER, text, media=media, origin=parts[0].origin, ref=Ref(request.refs[0].number))
    merged = replace(request, parts=(shorten(whole, tokens - MESSAGE_TOKENS, turn.counter),))
    return merged if merged.parts[0].whole and merged.tokens(turn.counter) < squeezed.tokens(turn.counter) else squeezed


def shorten(part: Part, tokens: float, counter: TokenCounter, stage: Stage = Stage.OFFLOAD) -> Part:
    """The part within about `tokens`, or as short as it can be."""
    whole, tokens = part.whole or part, max(tokens, _SMALLEST)
    if not part.ref or counter.part(part, tokens) <= tokens:
        return part
    sample = whole.text[:2000]
    # An excerpt has more tokens per character than its source, and a first guess that fits saves making it twice.
    characters = int(0.8 * (tokens - _NOTICE_TOKENS) * len(sample) / max(1, counter.text(sample)))
    for _ in range(4):
        short = whole.shortened(_excerpt_with_ref(whole, characters), stage)
        if counter.part(short) <= tokens or characters <= 0:
            break
        characters = int(characters * 0.9 * tokens / counter.part(short))
    return short if counter.part(short) < counter.part(part, 2 * counter.part(short)) else part


def is_exempt(part: Part, turn: Turn) -> bool:
    return part.name in turn.policy.exempt_tools


def _excerpt_with_ref(part: Part, characters: int) -> str:
    if part.kind is Kind.CALL:
        return short_arguments(part.text, characters, str(part.ref))
    if len(part.text) <= characters:
        return text_without_media(part)
    notice = f"[Excerpt of {len(part.text):,} characters{' and media' if part.media else ''}. Whole at ref {part.ref}]"
    text = f"{notice}\n{excerpt(part.text, characters)}"
    # A hosted tool's output must not pass for the model's own words.
    hosted = part.role is Role.ASSISTANT and part.kind not in (Kind.TEXT, Kind.REASONING)
    return delimited("tool-record", text) if hosted else text
