"""Filters for the templates."""

import json
import re
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Any
from urllib.parse import urlencode

from flask import request, url_for

from tercet.audit_records import ContextPart
from tercet_server.audit.explanation import REWRITES

_REF = re.compile(r"\b(m\d{1,15}(?:\.\d+)?|note_[a-z2-7]{13})\b", re.ASCII)
_PAGE_OF_ID = {"task": "task", "ses": "session", "ctx": "context", "note": "note", "con": "holdings"}


def when(time: datetime) -> str:
    return f"{time.astimezone():%Y-%m-%d %H:%M:%S}"


def link(source: str, session_id: str = "") -> str:
    """The page of an id or a ref, or "" if it has none."""
    owner, _, ref = source.rpartition(":")
    if ref.startswith("m") and _REF.fullmatch(ref) and (owner or session_id):
        return url_for("pages.ref", id=owner or session_id, ref=ref)
    if (span := re.fullmatch(r"m(\d+)[.\d]*-m[.\d]+", source)) and session_id:
        return url_for("pages.transcript", id=session_id, page=max(0, int(span[1]) - 1))
    page = _PAGE_OF_ID.get(source.partition("_")[0])
    return url_for(f"pages.{page}", id=source) if page else ""


def with_refs(text: str, part: ContextPart, session_id: str) -> Iterator[tuple[str, str]]:
    """The text in pieces, each with the URL that it opens, if any. In a message only its own refs count."""
    own = {source.partition(".")[0] for source in part.sources}
    for i, piece in enumerate(_REF.split(text)):
        is_ref = i % 2 and (part.kind in ("summary", "progress") or piece.partition(".")[0] in own)
        yield piece, link(piece, session_id) if is_ref else ""


def here_with(value: str, name: str) -> str:
    """This page's URL with one argument changed."""
    arguments: dict[str, Any] = {**request.args, name: value}
    return f"{request.path}?{urlencode(arguments)}"


FILTERS: dict[str, Callable[..., Any]] = {
    "when": when,
    "number": "{:,}".format,
    "link": link,
    "with_refs": with_refs,
    "here_with": here_with,
    "why_rewritten": REWRITES.get,
    "as_text": lambda value: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False),
}
