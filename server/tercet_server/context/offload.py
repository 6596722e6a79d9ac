"""Stage 1: shows what is too large as an excerpt with its ref."""

from collections.abc import Sequence
from dataclasses import replace

from tercet_server.context.delimit import delimited
from tercet_server.context.excerpt import excerpt, short_arguments
from tercet_server.context.parts import Part
from tercet_server.context.rounds import Round, parts_of
from tercet_server.context.tokens import MESSAGE_TOKENS, TokenCounter
from tercet_server.context.turn import Turn

READ_TOOL = "tercet_read"  # its pages are cut to fit already, and a ref to a page would lead in a circle
_SMALLEST = 60  # tokens; below this an excerpt saves nothing


def shorten(part: Part, tokens: float, counter: TokenCounter, stage: str = "offload") -> Part:
    """The part within about `tokens`, or as short as it can be."""
    whole, tokens = part.whole or part, max(tokens, _SMALLEST)
    if not part.ref or counter.part(part, tokens) <= tokens:
        return part
    if (key := (int(tokens), stage)) not in whole.excerpts:
        whole.excerpts = {key: _excerpted(whole, tokens, counter, stage)}
    short = whole.excerpts[key]
    return short if counter.part(short) < counter.part(part, 2 * counter.part(short)) else part


def _excerpted(whole: Part, tokens: float, counter: TokenCounter, stage: str) -> Part:
    sample = whole.text[:2000]
    # An excerpt is denser than its source, and a first guess that fits saves making it twice.
    characters = int(0.8 * (tokens - 35) * len(sample) / max(1, counter.text(sample)))
    for _ in range(4):
        short = whole.shortened(_marked(whole, characters), stage)
        if counter.part(short) <= tokens or characters <= 0:
            break
        characters = int(characters * 0.9 * tokens / counter.part(short))
    return short


def _marked(part: Part, characters: int) -> str:
    if part.kind == "call":
        return short_arguments(part.text, characters, part.ref)
    if len(part.text) <= characters:
        return f"{part.text}\n{_media_notice(part)}".strip()
    notice = f"[Excerpt of {len(part.text):,} characters{' and media' if part.media else ''}. Whole at ref {part.ref}]"
    text = f"{notice}\n{excerpt(part.text, part.values(), characters)}"
    # A hosted tool's output must not pass for the model's own words.
    return (
        delimited("tool-record", text) if part.role == "assistant" and part.kind not in ("text", "reasoning") else text
    )


def _media_notice(part: Part) -> str:
    kinds = " and ".join(dict.fromkeys(media.kind for media in part.media))
    return f"[The {kinds} is not shown. It is at ref {part.ref}]" if kinds else ""


def is_exempt(part: Part, turn: Turn) -> bool:
    return part.name in turn.policy.exempt_tools


def squeeze(rounds: Sequence[Round], tokens: float, turn: Turn, *, forced: bool = False) -> list[Round]:
    """Fits the rounds into `tokens` by cutting their largest parts to one length. `forced` spares no tool."""

    def may_cut(part: Part) -> bool:
        if part.kind == "reasoning":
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
    """A request of many blocks, each too small to cut, is cut as one text."""
    [squeezed] = squeeze([request], tokens, turn, forced=True)
    parts = request.parts
    if len(parts) < 2 or squeezed.tokens(turn.counter) <= tokens:
        return squeezed
    text, media = "\n".join(part.text for part in parts), tuple(media for part in parts for media in part.media)
    whole = Part("text", "user", text, media=media, origin=parts[0].origin, ref=parts[0].ref.partition(".")[0])
    merged = replace(request, parts=(shorten(whole, tokens - MESSAGE_TOKENS, turn.counter),))
    return merged if merged.parts[0].whole and merged.tokens(turn.counter) < squeezed.tokens(turn.counter) else squeezed


def on_arrival(rounds: Sequence[Round], turn: Turn) -> list[Round]:
    """One turn's rounds: whole if they take under a third of the budget, unless a tool's own limit is less.

    Requests are left alone here, since a request stays whole wherever it fits.
    """
    limits = turn.policy.tool_limits

    def limited(part: Part) -> Part:
        if part.kind == "result" and part.name in limits:
            return shorten(part, limits[part.name] / turn.factor, turn.counter)
        return part

    rounds = [round if round.pinned or not limits else round.changed(limited) for round in rounds]
    third = turn.limit / 3
    if turn.counter.content(parts_of(rounds), third) <= third:
        return rounds
    others = [round for round in rounds if round.kind != "request"]
    squeezed = dict(zip(others, squeeze(others, turn.share("evidence") / 2, turn), strict=True))
    return [squeezed.get(round, round) for round in rounds]


def within_media_limits(rounds: Sequence[Round], turn: Turn, media_from: int, slack: int = 1) -> list[Round]:
    """Keeps the newest media that the provider would take `slack` times over, and replaces the rest by refs."""
    sides: list[int] = []
    size_bytes = 0
    dropped = set()
    for part in reversed([part for part in parts_of(rounds) if part.media]):
        more = [media.longest_side for media in part.media if media.longest_side]
        more_bytes = sum(media.size_bytes for media in part.media)
        times = slack if sides or size_bytes else 1
        refused = any(media.refused for media in part.media) or (part.origin and part.origin.number < media_from)
        if refused or not turn.format.accepts((sides + more) * times, (size_bytes + more_bytes) * times):
            dropped.add(part)
        else:
            sides, size_bytes = sides + more, size_bytes + more_bytes

    def without_media(part: Part) -> Part:
        if part not in dropped:
            return part
        bare = part.shortened(f"{part.text}\n{_media_notice(part)}".strip(), "offload")
        return replace(
            bare, whole=replace(part, media=(), text=bare.text, surcharge=sum(media.tokens for media in part.media))
        )

    return [round.changed(without_media) for round in rounds] if dropped else list(rounds)
