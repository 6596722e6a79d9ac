"""Turns ids and refs into links. A link is made only if it opens the thing meant, and the caller may open it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from flask import g, url_for

from tercet_server.access.caller import AUDITORS, Caller
from tercet_server.audit.messages import Messages
from tercet_server.formats.parts import Ref

_RANDOM = "[a-z2-7]{13}"
_REF = r"m[1-9]\d{0,14}(?:\.[1-9]\d{0,8})?"
_PAGE_OF_ID = {"task": "task", "ses": "session", "ctx": "context", "note": "note", "con": "holdings"}
_ID = re.compile(rf"(?:task|ses|note|con)_{_RANDOM}|ctx_{_RANDOM}_\d+", re.ASCII)
_SOURCE_REF = re.compile(rf"(?:(ses_{_RANDOM}):)?({_REF})", re.ASCII)
_SPAN = re.compile(rf"m(\d{{1,15}})[.\d]*-{_REF}", re.ASCII)
_IN_TEXT = re.compile(
    rf"(?<![\w:/.])(?:(?:(?P<owner>ses_{_RANDOM}):)?(?P<ref>{_REF})|note_{_RANDOM})(?!\w|\.\w)", re.ASCII
)

# "m5" may just as well be a kind of machine. So a ref with no session's id counts only where Tercet itself puts one,
# which these patterns tell by the start of its line.
_IN_A_NOTICE = re.compile(r'(?:\[.*(?: at ref| call is at| newer result) |<tercet-.* ref=")$')
_STARTS_AN_ITEM = re.compile(r"^- $")
_IN_A_SUMMARY = re.compile(
    rf"^- $|^(?:Account up to|Your newest plan, as it stood at) $|^- {_REF} .* (?:worked later, at|had worked at) $"
    rf"|^- .*(?:created| edits?) \((?:…, )?(?:{_REF}, )*$"
)
_WHERE_REFS_STAND = {"summary": _IN_A_SUMMARY, "earlier": _STARTS_AN_ITEM}
_LINE_CHARACTERS = 1000  # how far back the start of a line is looked for
_MESSAGES_BEFORE = 6  # A link into a transcript shows some of what led up to the message.


def id_url(source: str, session_id: str = "") -> str:
    """The page of an id, a ref or a span of refs that a record gives. It is "" if there is none for this caller."""
    if (ref := _SOURCE_REF.fullmatch(source)) and (ref[1] or session_id):
        return url_for("pages.ref", id=ref[1] or session_id, ref=ref[2])
    if (span := _SPAN.fullmatch(source)) and session_id:
        return transcript_url(session_id, int(span[1]))
    kind = source.partition("_")[0]
    if not _ID.fullmatch(source) or (kind == "con" and g.caller.role not in AUDITORS):
        return ""
    return url_for(f"pages.{_PAGE_OF_ID[kind]}", id=source)


def transcript_url(session_id: str, number: int) -> str:
    after = max(0, number - 1 - _MESSAGES_BEFORE)
    return url_for("pages.transcript", id=session_id, page=after or None, _anchor=f"m{number}")


@dataclass(frozen=True)
class Links:
    """Finds the refs in the texts of one page. `session_id` and `task_id` say whose texts those are."""

    messages: Messages
    caller: Caller
    session_id: str = ""
    task_id: str | None = None

    def pieces(self, text: str, part_kind: str = "") -> Iterator[tuple[str, str]]:
        """The text in pieces, each with the URL that it opens or "". `part_kind` is for a part of a context."""
        matches = [match for match in _IN_TEXT.finditer(text) if _is_meant(match, part_kind)]
        readable = self.messages.readable(self.caller, set(filter(None, map(self._place, matches))), self.task_id)
        end = 0
        for match in matches:
            place = self._place(match)
            if place is None or place in readable:
                yield text[end : match.start()], ""
                yield match[0], self._url(*place) if place else id_url(match[0])
                end = match.end()
        yield text[end:], ""

    def _place(self, match: re.Match[str]) -> tuple[str, Ref] | None:
        """None for the id of a note."""
        ref = Ref.parse(match["ref"] or "")
        return (match["owner"] or self.session_id, ref) if ref else None

    def _url(self, session_id: str, ref: Ref) -> str:
        task_id = None if session_id == self.session_id else self.task_id
        return url_for("pages.ref", id=session_id, ref=str(ref), task=task_id)


def _is_meant(match: re.Match[str], part_kind: str) -> bool:
    """Whether the match is an id or a ref, and not some other word that looks like one."""
    if match["owner"] or not match["ref"]:
        return True
    before = match.string[max(0, match.start() - _LINE_CHARACTERS) : match.start()].rpartition("\n")[2]
    return bool(part_kind and _WHERE_REFS_STAND.get(part_kind, _IN_A_NOTICE).search(before))
