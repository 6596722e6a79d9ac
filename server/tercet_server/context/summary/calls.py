"""Tells what a call does, from the shape of its arguments and from what its tool declares of itself."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from tercet_server.common.delimit import one_line
from tercet_server.context.summary.results import Row, lines_of, parsed_json, record_rows
from tercet_server.context.summary.text import CUT, start_of, tidy
from tercet_server.formats.tools import Declared


class CallKind(StrEnum):
    READ = "read"
    EDIT = "edit"  # it changes files
    ACTION = "action"  # it has another effect outside, such as sending a mail
    COMMAND = "command"  # it runs a program or a check


@dataclass(frozen=True)
class Edit:
    path: str
    added: list[str]
    removed: list[str]
    whole_file: bool = False


@dataclass(frozen=True)
class Described:
    kind: CallKind
    heading: str  # the call on one line
    paths: list[str]
    edits: list[Edit]
    rows: list[Row]  # of the arguments that the heading leaves out
    check: str = ""  # what makes two commands the same one, if not all of their arguments


_HEADING = 200  # characters
_WORDS = re.compile(r"[A-Z]?[a-z]+")
_VERBS = {
    CallKind.READ: "get list read search find fetch view show query describe lookup browse navigate snapshot",
    CallKind.COMMAND: "run execute exec test build lint check compile validate verify",
    CallKind.ACTION: "add append apply approve assign book cancel charge close commit copy create delete deploy edit "
    "enroll exchange insert invite merge modify move pay publish push put refund remove rename reply reserve "
    "return save send set submit transfer update upload write",
}
_KIND_OF_VERB = {verb: kind for kind, verbs in _VERBS.items() for verb in verbs.split()}
_SENDING = ("send", "mail", "email", "post", "publish", "reply", "upload")
_COMMAND_KEYS = {"command", "commands", "cmd", "code", "script"}
_CONTENT_KEYS = {"content", "contents", "text", "source"}
_READING_PROGRAM = re.compile(r"(?:cat|find|grep|head|ls|nl|pwd|rg|sed -n|tail|tree|wc|git (?:diff|log|show))\b(?!.*>)")
_CHANGE_OF_FOLDER = re.compile(r"(cd \S+) *(?:&&|;|\n)\s*(?=\S)")
_FILTERS = re.compile(r" *2>&1| *\| *(?:head|tail|grep|cat)\b.*")
_SQL = re.compile(r"\s*(?:SELECT|WITH|INSERT|UPDATE|DELETE|CREATE|ALTER|DROP)\s")
_SHELL_EFFECT = re.compile(
    r"(?:^|&& |; )(?:rm |mv |git (?:commit|push|merge|rebase|reset|revert|tag|mv|rm|checkout)\b"
    r"|(?:pip|npm|apt|apt-get) install)"
)
_SCRIPT_WRITE = re.compile(
    r"""open\(["']([\w./~-]+)["'], *["'][wa]|(?:\.save|\.to_\w+|writeFile\w*)\(["']([\w./~-]+\.\w+)["']"""
)
_SHELL_WRITE = re.compile(r"(?:\s>>? ?|\btee (?:-a )?|\bsed -i.* )([\w./~-]+\.\w+)(?=\s|$)")
_TELLING = re.compile(r"""^(?:#|//|--) |["'][^"']*(?:[ /@]|\w\.\w)[^"']*["']|^[A-Z]{3,} |^[\w -]+$""")
_PATCHED_FILE = re.compile(r"^(?:\*\*\* (?:Add|Update|Delete) File: |\+\+\+ (?:b/)?)(\S.*)$", re.MULTILINE)


def describe(name: str, arguments: str, declared: Declared | None, seen: Counter[str]) -> Described:
    """`seen` counts each tool's calls and their short arguments, so that one that never varies can be left out."""
    parsed = parsed_json(arguments)
    fields: dict[str, Any] = parsed if isinstance(parsed, dict) else {"input": arguments} if arguments.strip() else {}
    paths = [value for key, value in fields.items() if _is_path(key, value)]
    command = next((text for key, value in fields.items() if key in _COMMAND_KEYS and (text := _command(value))), "")
    read_only = declared is not None and declared.read_only
    sends = not _key_words(name).isdisjoint(_SENDING)  # Its path names an attachment, not a file that it changes.
    edits = [] if read_only or sends else [*_edits(fields, paths), *_patches(fields)]
    if edits:
        return Described(CallKind.EDIT, f"{one_line(name, 64)}({edits[0].path})", paths, edits, [])
    if command and not paths:
        return _described_command(one_line(name, 64), command, bool(read_only), seen)
    labels = {
        key: f"{name} {key} {value}" for key, value in fields.items() if isinstance(value, str) and len(value) < 100
    }
    constant = [key for key, label in labels.items() if seen[label] == seen[name] >= 2]
    seen.update([name, *labels.values()])
    shown, rest = _gist(fields, constant if len(constant) < len(fields) else ())
    return Described(kind_of(name, declared), f"{one_line(name, 64)}({shown})", paths, [], record_rows(rest))


def _described_command(name: str, command: str, read_only: bool, seen: Counter[str]) -> Described:
    program, cut = command, ""
    if folder := _CHANGE_OF_FOLDER.match(command):
        program = command[folder.end() :]
        seen[label := f"{name} {folder[1]}"] += 1
        cut = f"{CUT} " if seen[label] > 2 else f"{folder[1]} && "  # the usual folder is not named every time
    first_line = program.partition("\n")[0][:1000]
    written = [*_SHELL_WRITE.findall(first_line), *map("".join, _SCRIPT_WRITE.findall(program))]
    edits = [Edit(path, [], []) for path in dict.fromkeys(written)]
    kind = CallKind.READ if read_only or _READING_PROGRAM.match(first_line) else CallKind.COMMAND
    kind = CallKind.ACTION if not read_only and _SHELL_EFFECT.search(first_line) else kind
    if len(program) > 2 * _HEADING or program.count("\n") > 2:
        heading = f"{name}({cut}{_first_telling_line(program)})"
        return Described(kind, heading, [], edits, _gist_of_script(program, heading))
    heading = f"{name}({cut}{' ; '.join(filter(None, map(tidy, program.splitlines())))})"
    # A check is the same check however its output was filtered.
    check = f"{folder[1] if folder else ''} {_FILTERS.sub('', program)}" if kind is CallKind.COMMAND else ""
    return Described(kind, heading, [], edits, [], check)


def kind_of(name: str, declared: Declared | None) -> CallKind:
    if declared and declared.read_only is not None:
        return CallKind.READ if declared.read_only else CallKind.ACTION
    # Tools are named and described with a verb, as in `orders_cancel` or "Cancels an order".
    words = _WORDS.findall(name.lower() if name.isupper() else name)
    words += [word.removesuffix("s") for word in _WORDS.findall(declared.description[:30])[:1]] if declared else []
    verbs = [word.lower() for word in words]
    otherwise = CallKind.ACTION if "post" in verbs else CallKind.READ  # "post" is also how HTTP APIs search
    return next((_KIND_OF_VERB[verb] for verb in verbs if verb in _KIND_OF_VERB), otherwise)


def _key_words(key: str) -> set[str]:
    return {word.lower() for word in _WORDS.findall(key)}


def _is_path(key: str, value: object) -> bool:
    named = not _key_words(key).isdisjoint(("path", "file", "filename", "filepath"))
    return named and isinstance(value, str) and 0 < len(value) < 300 and "\n" not in value and not _holds_text(key)


def _holds_text(key: str) -> bool:
    return not _key_words(key).isdisjoint(_CONTENT_KEYS)


def _command(value: object) -> str:
    if isinstance(value, list) and all(isinstance(word, str) for word in value):
        return (value[-1] if value[1:2] in (["-c"], ["-lc"]) else " ".join(value)).strip()
    return value.strip() if isinstance(value, str) else ""


def _edits(fields: dict[str, Any], paths: list[str]) -> Iterator[Edit]:
    """A path with text to put there, or with pairs of old and new text."""
    listed = [item for value in fields.values() if isinstance(value, list) for item in value[:50]]
    for change in (fields, *(item for item in listed if isinstance(item, dict))) if paths else ():
        texts = {key: value for key, value in change.items() if isinstance(value, str) and not _is_path(key, value)}
        old = next((text for key, text in texts.items() if _key_words(key) & {"old", "search"}), None)
        new = next((text for key, text in texts.items() if _key_words(key) & {"new", "replace", "replacement"}), None)
        content = next((text for key, text in texts.items() if _holds_text(key)), None)
        if new is not None:
            before, after = lines_of(old or ""), lines_of(new)
            kept = set(before).intersection(after)
            yield Edit(paths[0], [x for x in after if x not in kept], [x for x in before if x not in kept])
        elif content is not None and change is fields:
            inserts = any(_key_words(key) & {"insert", "append", "line"} for key in fields)
            yield Edit(paths[0], lines_of(content), [], whole_file=not inserts)


def _patches(fields: dict[str, Any]) -> Iterator[Edit]:
    for text in map(_command, fields.values()):
        pieces = _PATCHED_FILE.split(text) if "\n" in text else []
        for path, hunks in zip(pieces[1::2], pieces[2::2], strict=True):
            lines = hunks.splitlines()[:2000]
            added, removed = ([tidy(x[1:]) for x in lines if x[:1] == sign and x[:3] != "---"] for sign in "+-")
            yield Edit(one_line(path, 300), added, removed)


def _first_telling_line(program: str) -> str:
    """A script's first comment says more about it than its imports do."""
    lines = [tidy(line) for line in program.splitlines()[:12] if line.strip()]
    imports = lines[0].startswith(("import ", "from "))
    first = next((line for line in lines if line.startswith(("# ", "// ", "-- "))), lines[0]) if imports else lines[0]
    return start_of(first, _HEADING) if len(first) > _HEADING else f"{first} {CUT}"


def _gist_of_script(script: str, heading: str) -> list[Row]:
    """Comments and lines with a text in them, such as a path or a query, say more than other code."""
    lines = (line for line in lines_of(script) if line not in heading)
    return [Row(x, detail=not _TELLING.search(x) or x.startswith(("print(", "console.", "echo "))) for x in lines]


def _gist(fields: dict[str, Any], constant: Collection[str]) -> tuple[str, dict[str, Any]]:
    """The short arguments on one line, and the others."""
    shown, rest, room = list[str](), {}, _HEADING
    for key, value in fields.items():
        is_statement = isinstance(value, str) and len(value) < 2000 and _SQL.match(value)
        rows = [Row(f"{key}: {start_of(tidy(value), _HEADING)}")] if is_statement else record_rows({key: value})
        if key in constant:
            continue
        if len(rows) == 1 and len(rows[0].text) <= room + 100 * (not shown or bool(is_statement)):
            shown.append(rows[0].text)
            room -= len(rows[0].text)
        elif rows:
            rest[key] = value
    return ", ".join([*shown, CUT] if rest or constant else shown), rest
