"""Turns prose, edits and results into lines that the summary may quote.

Each line gets a weight for its position and shape: 1 for a sentence or line that stands alone, and less for one among
many. `scoring.py` adds what its words are worth.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from tercet_server.context.summary.calls import CallKind, Edit
from tercet_server.context.summary.results import DECLARATION, ERROR, FIGURE, Row, values_in
from tercet_server.context.summary.state import PLACES_PER_TEXT, Call, Line, LineKind, Status
from tercet_server.context.summary.text import (
    CUT,
    LONGEST_QUOTE,
    is_literal,
    is_question,
    prose_and_code,
    sentences,
    shape_of,
    terms,
    tidy,
)

KEY_LINE = 2.0  # the weight of an error, a command's figure, a changed word, or a question that the user answered
_WHOLE_EDIT = 1.5
_SMALL_EDIT, _BLOCK = 200, 140  # characters; up to these lengths, several lines are quoted together or not at all
_LONG_RESULT = 60  # lines
_ANNOUNCEMENT = re.compile(
    r"(?i)(?:now,? |first,? |next,? )?(?:let me|let['’]s|i['’]ll|i will|i need to)\b|让我|我来|我将"
)
_LOOKING = re.compile(r"(?i)\blet(?: me|['’]s) (?:\w+ )?(?:check|examine|explore|look|read|run|see|start|try|verify)\b")
_INTERJECTION = re.compile(r"(?i)(?:perfect|great|good(?: \w+)?|excellent|ok|okay|got it|sure|i see)[.!]")
_HAS_WORDS = re.compile(r"(?s)\w\w.*\w")
_QUOTED_FILE = re.compile(r"""[\w-]\.[a-z]{2,5}["']""")
_NUMBERED_LINE = re.compile(r"\d+[:|→ -]")
_FILE_NAME = re.compile(r"[\w/-]*[./_][\w./-]*\w[/:]?")
_LIBRARY_FRAME = re.compile(r"/(?:site-packages|node_modules)/")
_STATEMENT = re.compile(r"[;{(\[]$|\w = |\w\.\w+\(|^[\w.]+,$|^(?:import|from|return) ")
_COMMENT = ("#", "//", "/*", "* ", "--", '"""')


def prose_quotes(text: str, number: int, part: int, plan: Collection[str], makes_call: bool) -> list[Line]:
    """The lines of a plan are left out, since the summary shows the newest plan whole and no older one."""
    pieces: list[tuple[LineKind, str]] = []
    for run, is_code in prose_and_code(text):
        for line in filter(None, map(tidy, run.splitlines())):
            if is_code or line in plan:
                pieces.append((LineKind.CODE, "" if line in plan else line))
            else:  # An interjection such as "Perfect!" says nothing, so leaving it out is no cut.
                said = (sentence for sentence in sentences(line) if not _INTERJECTION.fullmatch(sentence))
                pieces += [(LineKind.SENTENCE, sentence.replace("**", "")) for sentence in said]
    if not makes_call and len(text) <= LONGEST_QUOTE and all(kind is LineKind.SENTENCE for kind, _ in pieces):
        pieces = [(LineKind.SENTENCE, " ".join(piece for _, piece in pieces))]  # A short reply is quoted whole.
    quotes = []
    for place, (kind, piece) in enumerate(pieces):
        last = place == len(pieces) - 1
        announces_call = makes_call and (_ANNOUNCEMENT.match(piece) or (last and piece.endswith((":", "："))))
        states_nothing = announces_call or is_question(piece) or piece.startswith("#")
        weight = _one_of(len(pieces), few=30) * (0.4 if states_nothing else 1)
        found = terms(piece)
        only_looks = announces_call and _LOOKING.search(piece) and not any(map(is_literal, found))
        if _is_quotable(piece) and len(found) > 1 and not only_looks:
            quotes.append(Line(kind, number, 0, PLACES_PER_TEXT * part + place, piece, round(weight, 3), last))
    return quotes


def edit_quotes(edit: Edit, call: Call, position: int) -> list[Line]:
    """`position` keeps apart the places of several edits in one call."""
    kind, texts = (LineKind.ADDED, edit.added) if edit.added else (LineKind.REMOVED, edit.removed)
    if len(edit.added) == len(edit.removed) == 1 and (change := _replacement(edit.removed[0], edit.added[0])):
        lines = [Line(LineKind.REPLACED, call.number, call.id, 0, change, KEY_LINE, last=True)]
    elif texts and sum(map(len, texts)) <= _SMALL_EDIT:
        lines = [Line(kind, call.number, call.id, 0, "\n".join(texts), _WHOLE_EDIT, last=True, span=len(texts))]
    else:
        lines = written_quotes([Row(text) for text in texts], kind, call)
    return [line._replace(place=line.place + PLACES_PER_TEXT * position) for line in lines]


def written_quotes(rows: Sequence[Row], kind: LineKind, call: Call) -> list[Line]:
    """What the agent wrote into a file or an argument."""
    quotes, shapes = [], Counter[str]()
    for place, row in enumerate(rows):
        shapes[shape := shape_of(row.text)[:6]] += 1
        weight = _one_of(len(rows), few=4) / shapes[shape] ** 0.25
        weight *= 1.5 if place < 2 else 1
        weight *= 2.5 if _gives_the_gist(row.text) or row.of_record else 1
        weight *= 4 if row.text.startswith("- [ ]") or _QUOTED_FILE.search(row.text) else 1
        weight *= 0.1 if row.detail else 1
        if _is_quotable(row.text):
            quotes.append(Line(kind, call.number, call.id, place, row.text, round(weight, 3), place == len(rows) - 1))
    return quotes


def result_quotes(rows: Sequence[Row], call: Call, number: int) -> list[Line]:
    is_report = call.status is Status.FAILED or call.kind is CallKind.COMMAND
    errors = [place for place, row in enumerate(rows) if ERROR.search(row.text)] if is_report else []
    key_places = {*errors[:2], *errors[-3:], *([len(rows) - 1] if call.status is Status.FAILED else [])}
    key_places.update([place for place, row in enumerate(rows) if is_report and FIGURE.fullmatch(row.text)][:2])
    usual = _one_of(sum(len(row.text) for row in rows), few=300) * (
        2.5 if is_report else 0.5 if call.kind is CallKind.ACTION else 1
    )
    quotes, shapes = [], Counter[str]()
    for place, span, heading in _blocks(rows, key_places):
        first, text = rows[place], "\n".join(row.text for row in rows[place : place + span])
        shapes[shape := shape_of(text)[:10]] += 1  # The first rows of a table show what the others look like.
        weight = usual / shapes[shape] ** 0.25
        weight *= 0.5 if first.detail else 1.3 if first.of_record else 1
        if place < 2 or DECLARATION.match(text):
            weight *= 1.5
        elif _NUMBERED_LINE.match(text):
            weight *= 0.4
        if (len(rows) > _LONG_RESULT and not first.of_record and _is_listing(text)) or _LIBRARY_FRAME.search(text):
            weight *= 0.1
        if _is_quotable(text) and text != call.outcome:
            weight, last = KEY_LINE if place in key_places else round(weight, 3), place + span == len(rows)
            quotes.append(Line(LineKind.RESULT, number, call.id, place, text, weight, last, heading, span))
    return quotes


def value_quotes(rows: Sequence[Row], call: Call, number: int) -> list[Line]:
    values = {value: place for place, row in reversed(list(enumerate(rows))) for value in values_in(row.text)}
    names = Counter(value.partition(": ")[0] for value in values)
    # Of a long listing, only what the agent goes on to use is worth keeping.
    is_listing = len(rows) > _LONG_RESULT and _is_listing("\n".join(row.text for row in rows[:_LONG_RESULT]))
    usual = 0 if is_listing else _one_of(len(values), few=10) ** 1.3
    return [
        Line(LineKind.VALUE, number, call.id, place, value, round(usual / names[value.partition(": ")[0]] ** 0.3, 3))
        for value, place in values.items()
        if not value.partition(": ")[2].isalpha()  # A plain word, such as `active` or `false`, can be guessed.
    ]


def is_stray_code(line: Line) -> bool:
    """A statement from the middle of a program says little without those around it."""
    first = line.text.partition("\n")[0]
    if line.weight >= _WHOLE_EDIT or line.kind in (LineKind.SENTENCE, LineKind.VALUE):
        return False
    return bool(_STATEMENT.search(first)) and not (_gives_the_gist(first) or _QUOTED_FILE.search(line.text))


def _blocks(rows: Sequence[Row], alone: Collection[int]) -> Iterator[tuple[int, int, int]]:
    """Runs of short rows under one heading. Each is its first place, its length and the place of its heading."""
    headings: list[int] = []
    place = 0
    while place < len(rows):
        depth, end, size = rows[place].depth, place + 1, len(rows[place].text)
        while headings and rows[headings[-1]].depth >= depth:
            headings.pop()
        while end < len(rows) and place not in alone and end not in alone and rows[end].depth == depth:
            is_heading = end + 1 < len(rows) and rows[end + 1].depth > depth
            if is_heading or (size := size + len(rows[end].text)) > _BLOCK:
                break
            end += 1
        yield place, end - place, headings[-1] if headings else -1
        headings.append(place)
        place = end


def _replacement(old: str, new: str) -> str:
    """For a line that changed in one place, the words that changed and a few around them."""
    before, after = old.split(" "), new.split(" ")
    start = max(0, _shared(before, after) - 3)
    end = max(0, _shared(before[start:][::-1], after[start:][::-1]) - 2)
    was, now = (" ".join([CUT] * bool(start) + x[start : len(x) - end] + [CUT] * bool(end)) for x in (before, after))
    return f"now: {now}\nwas: {was}" if len(was) + len(now) <= LONGEST_QUOTE else ""


def _shared(one: Sequence[str], other: Sequence[str]) -> int:
    """How many words the two start with alike."""
    return next((i for i, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), min(len(one), len(other)))


def _gives_the_gist(code: str) -> bool:
    return code.startswith(_COMMENT) or bool(DECLARATION.match(code))


def _is_listing(text: str) -> bool:
    words = text.split()
    return 2 * sum(bool(_FILE_NAME.fullmatch(word[:100])) for word in words) >= len(words)


def _is_quotable(line: str) -> bool:
    return len(line) <= LONGEST_QUOTE and bool(_HAS_WORDS.search(line))


def _one_of(count: int, few: int) -> float:
    """One line among many says less than one among few."""
    return float((1 + count / few) ** -0.5)
