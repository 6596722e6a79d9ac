"""Ready-made tools with which a model reaches its own log, task and spaces, and nothing else."""

from dataclasses import dataclass, replace

from tercet.errors import Conflict, InvalidInput, NotFound, PermissionDenied
from tercet_server.access.caller import Caller
from tercet_server.common import checks
from tercet_server.common.delimit import bullet, delimited
from tercet_server.common.ids import IdKind
from tercet_server.common.masking import masked
from tercet_server.context import notes
from tercet_server.context.compaction.offload import READ_TOOL
from tercet_server.context.tokens import token_counter
from tercet_server.context.view import FragmentKind
from tercet_server.formats import format_for
from tercet_server.formats.parts import Json, Kind, Media, Part, Role
from tercet_server.formats.tools import LOAD_TOOL, requested
from tercet_server.knowledge.dates import period_between
from tercet_server.sessions import ingest, lookup, profile
from tercet_server.sessions.dependencies import Dependencies
from tercet_server.sessions.log import without_open_end
from tercet_server.sessions.options import policy_of
from tercet_server.sessions.pdf_pages import PdfPages
from tercet_server.sessions.records import ContextRecord
from tercet_server.sessions.scopes import reader_of, scope_of
from tercet_server.sessions.sources import with_sources
from tercet_server.sessions.store import Session
from tercet_server.storage.schema import now
from tercet_server.tasks.tools import TOOLS as TASK_TOOLS

_PAGE_TOKENS = 8000
_MAX_CALLS = 100
_PINNED = (FragmentKind.TOOLS, FragmentKind.SYSTEM, FragmentKind.OPENING, FragmentKind.PROGRESS)


def _tool(name: str, description: str, required: int = 1, **properties: dict[str, str]) -> Json:
    schema = {"type": "object", "properties": properties, "required": list(properties)[:required]}
    return {"name": name, "description": description, "inputSchema": schema}


_READ = _tool(
    READ_TOOL,
    "Opens a ref from this conversation (such as m12, m12.1, a note's, or ses_x:m12), to see what was cut or cleared.",
    ref={"type": "string"},
    phrase={"type": "string", "description": "Show only the lines that hold this."},
    offset={"type": "integer", "description": "Where to go on, as the previous page said."},
    page={"type": "integer", "description": "Of a PDF."},
)
_SEARCH = _tool(
    "tercet_search",
    "Finds an id or phrase anywhere in this conversation's history and the task's record, also where no longer shown.",
    query={"type": "string"},
)
_RECALL = _tool(
    "tercet_recall",
    "Looks up long-term notes on a topic.",
    query={"type": "string"},
    since={"type": "string", "description": "Only notes from this date on, such as 2030-01-31 or last March."},
    until={"type": "string", "description": "Only notes up to and including this date."},
)
_NOTE_REF = {"type": "string", "description": "A note's id, or a past message's session and number, as in ses_x:m12."}
_REMEMBER = _tool(
    "tercet_remember",
    "Adds one lasting fact or preference to this person's profile, which all their conversations show.",
    text={"type": "string", "description": "One sentence that stands alone."},
    key={"type": "string", "description": "What it is about, such as address. It replaces the fact with this key."},
)
_CORRECT = _tool(
    "tercet_correct", "Replaces a note about this person that is wrong.", 2, ref=_NOTE_REF, text={"type": "string"}
)
_FORGET = _tool("tercet_forget", "Stops a note about this person from being shown again.", ref=_NOTE_REF)
_PROFILE_TOOLS = (_REMEMBER, _CORRECT, _FORGET)
_NAMES = {LOAD_TOOL, *(tool["name"] for tool in (_READ, _SEARCH, _RECALL, *_PROFILE_TOOLS, *TASK_TOOLS))}


@dataclass(frozen=True)
class Answer:
    text: str
    failed: bool = False
    media: tuple[Media, ...] = ()


def definitions(session: Session) -> list[Json]:
    return [
        _READ,
        _SEARCH,
        *([_RECALL] if session.spaces else []),
        *(_PROFILE_TOOLS if profile.profile_space(session) else []),
        *(TASK_TOOLS if session.task_id else []),
    ]


def run(
    dependencies: Dependencies, caller: Caller, session: Session, name: str, arguments_json: str, page_tokens: int
) -> Answer:
    """A mistake of the model's is an answer that it can act on, and not an error."""
    try:
        arguments = checks.parse_json(arguments_json or "{}", "The arguments")
        if not isinstance(arguments, dict):
            raise InvalidInput("The arguments must be a JSON object.")
        if name == LOAD_TOOL:
            if not (names := requested(name, arguments_json)):
                raise InvalidInput("`names` must list the tools to load.")
            return Answer(f"Loaded, where they exist: {', '.join(names)}.")
        if all(tool["name"] != name for tool in definitions(session)):
            raise NotFound(f"This session has no tool {name[:60]!r}.")
        if name == READ_TOOL:
            return _read(dependencies, caller, session, arguments, page_tokens)
        if name == _SEARCH["name"]:
            return _search(dependencies, caller, session, _text(arguments, "query"), page_tokens)
        if any(tool["name"] == name for tool in _PROFILE_TOOLS):
            return Answer(_change_profile(dependencies, caller, session, name, arguments))
        if name == _RECALL["name"]:
            return _recall(dependencies, caller, session, arguments)
        task_id, reader = session.task_id or "", reader_of(session)
        return Answer(dependencies.tasks.run_tool(caller, task_id, session.id, name, arguments, reader))
    except (InvalidInput, NotFound, Conflict, PermissionDenied) as error:
        return Answer(f"Error: {error}".encode(errors="replace").decode(), failed=True)


def _text(arguments: Json, key: str, default: str | None = None) -> str:
    value = default if arguments.get(key) is None else arguments[key]
    if not isinstance(value, str):
        raise InvalidInput(f"`{key}` must be a string.")
    return value.encode(errors="replace").decode()


def _search(dependencies: Dependencies, caller: Caller, session: Session, query: str, page_tokens: int) -> Answer:
    if not (hits := lookup.search(dependencies, caller, session, query, max(1, min(10, page_tokens // 120)))):
        return Answer("Nothing matches.")
    lines = [bullet(f"{hit.ref}{' (since withdrawn)' * hit.rewound}: {hit.text}") for hit in hits]
    from_task = [lookup.task_of(hit.ref, session) for hit in hits if hit.ref.startswith("task:")]
    return Answer(with_sources(delimited("hits", "\n".join(lines)), from_task))


def _change_profile(dependencies: Dependencies, caller: Caller, session: Session, name: str, arguments: Json) -> str:
    if name == _REMEMBER["name"]:
        return profile.remember(dependencies, caller, session, _text(arguments, "text"), _text(arguments, "key", ""))
    if name == _CORRECT["name"]:
        return profile.correct(dependencies, caller, session, _text(arguments, "ref"), _text(arguments, "text"))
    return profile.forget(dependencies, caller, session, _text(arguments, "ref"))


def _recall(dependencies: Dependencies, caller: Caller, session: Session, arguments: Json) -> Answer:
    query, floor = _text(arguments, "query"), policy_of(session).min_relevance
    period = period_between(_text(arguments, "since", ""), _text(arguments, "until", ""), now())
    recalled = dependencies.knowledge.for_tool(caller, scope_of(session), query, floor, period)
    lines = [notes.as_text(recalled.passages) or "No note is relevant."]
    lines += [f"{id} is left out, because it repeats {original}." for id, original in recalled.repeats.items()]
    if recalled.degraded:
        lines.append("Search by meaning is down, so only keywords were used.")
    return Answer(with_sources("\n".join(lines), [passage.note_id for passage in recalled.passages]))


def _number(arguments: Json, key: str) -> int:
    value = arguments.get(key) or 0
    if not isinstance(value, int) or value < 0:
        raise InvalidInput(f"`{key}` must be a whole number, 0 or more.")
    return value


def _from_pdf(
    whole: lookup.Original, pages: PdfPages, page: int, phrase: str, session: Session, tokens: int
) -> lookup.Original:
    """Text from the first page on, or from a named page, which is then also shown as it looks."""
    media: tuple[Media, ...] = ()
    if phrase:
        text = pages.lines_with(phrase)
    elif page:
        text, media = pages.text_from(page, tokens / 2), pages.picture(page, format_for(session.format), tokens / 2)
    else:
        text = f"{whole.text}\n{pages.text_from(1, tokens)}".strip()
    return replace(whole, text=masked(text) if whole.sources else text, media=media)


def _read(dependencies: Dependencies, caller: Caller, session: Session, arguments: Json, page_tokens: int) -> Answer:
    ref, offset = _text(arguments, "ref"), _number(arguments, "offset")
    phrase, pdf_page = _text(arguments, "phrase", ""), _number(arguments, "page")
    whole = lookup.read(dependencies, caller, session, ref)
    too_large = sum(media.tokens for media in whole.media) > page_tokens or any(media.refused for media in whole.media)
    if (phrase or pdf_page or too_large) and (pages := PdfPages(whole.media)):
        whole = _from_pdf(whole, pages, pdf_page, phrase, session, page_tokens)
    elif phrase:
        whole = lookup.read(dependencies, caller, session, ref, phrase)
    page = whole.text[offset : offset + 5 * page_tokens]
    while (tokens := token_counter().text(page)) > page_tokens:
        page = page[: int(len(page) * 0.95 * page_tokens / tokens)]
    end, media = offset + len(page), () if offset else whole.media
    more = f"\n[{end:,} of {len(whole.text):,} characters. Go on with offset={end}]" if end < len(whole.text) else ""
    if page and whole.sources:  # someone else wrote it
        page = delimited("note" if IdKind.NOTE.names(ref.strip()) else "record", page, ref=ref.strip())
        page = with_sources(page, whole.sources)
    return Answer(page + more or ("Here it is." if media else "Nothing is there."), media=media)


def page_tokens(last: ContextRecord | None) -> int:
    """A page is small enough to be shown whole beside what is pinned."""
    if last is None:
        return _PAGE_TOKENS
    pinned = sum(f.tokens for f in last.view.fragments if f.kind in _PINNED)
    limit = last.frame.budget.limit / last.view.state.factor
    return max(50, int(min(_PAGE_TOKENS, limit / 5, (limit - pinned) / 2)))


def answer(
    dependencies: Dependencies, caller: Caller, session: Session, messages_json: str, last: ContextRecord | None
) -> list[Json]:
    """Messages with the results of the ready-made tools that the reply calls."""
    format, calls = format_for(session.format), list[Part]()
    for i, element in enumerate(ingest.unwrapped(messages_json, format)):
        try:
            decoded = list(map(format.decode, element.messages))
        except InvalidInput as error:
            raise ingest.malformed(i, error) from None
        if element.cut_off and decoded:
            decoded[-1] = without_open_end(decoded[-1])
        calls += [part for parts in decoded for part in parts if part.kind is Kind.CALL and part.name in _NAMES]
    if len(calls) > _MAX_CALLS:
        raise InvalidInput(f"At most {_MAX_CALLS} calls are answered at once.")
    results = []
    for call in calls:
        given = run(dependencies, caller, session, call.name, call.text, max(50, page_tokens(last) // len(calls)))
        results.append(
            Part(Kind.RESULT, Role.TOOL, given.text, call_id=call.call_id, media=given.media, failed=given.failed)
        )
    return format.results(results)
