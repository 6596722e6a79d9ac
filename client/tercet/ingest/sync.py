"""Makes a space's notes from some paths match the files that are there now."""

import hashlib
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from tercet.client import Client
from tercet.errors import InvalidInput, MissingExtra
from tercet.ingest import files, readers
from tercet.ingest.text import check_encoding
from tercet.notes import MAX_LABEL_CHARACTERS, Draft, Note, check

_MAX_FILE_BYTES = 256 * 2**20
_BATCH = 100


@dataclass
class Outcome:
    """`files` were read and `skipped` are of a kind that holds no text. The rest count notes."""

    files: int = 0
    skipped: int = 0
    stored: int = 0
    unchanged: int = 0
    forgotten: int = 0
    failed: dict[str, str] = field(default_factory=dict)  # the reason, by path
    skipped_paths: list[str] = field(default_factory=list)


def ingest(
    memory: Client,
    paths: Iterable[str | Path],
    space: str,
    progress: Callable[[float, int], None] = lambda done, total: None,
    *,
    encoding: str = "utf-8",
) -> Outcome:
    """A note's source is its file's absolute path. `progress` gets the files done, with fractions, and their total."""
    check_encoding(encoding)
    roots = [Path(path).resolve() for path in paths]
    if missing := [root for root in roots if not root.exists()]:
        raise InvalidInput(f"There is no {missing[0]}. Nothing was changed.")
    outcome = Outcome()

    def fail(path: Path, reason: str) -> None:
        outcome.failed[path.as_posix()] = reason

    # Each file, with the folder from which its path is shown to a model.
    found = {path: files.repository_of(root) or root.parent for root in roots for path in files.find(root, fail)}
    stale = {note.key: note for root in roots for note in _ingested(memory, space, root)}
    for done, path in enumerate(found):
        progress(done, len(found))
        if not readers.is_readable(path) and path not in roots:
            outcome.skipped += 1
            outcome.skipped_paths.append(path.as_posix())
            continue
        try:
            drafts = _drafts(path, found[path], encoding)
        except (OSError, InvalidInput, MissingExtra) as error:
            fail(path, getattr(error, "strerror", None) or str(error))
            continue
        changed = [draft for draft in drafts if not _same(draft, stale.pop(draft.key, None))]
        for start in range(0, len(changed), _BATCH):
            progress(done + start / len(changed), len(found))
            memory.remember_many(changed[start : start + _BATCH], space=space)
        outcome.files += 1
        outcome.stored += len(changed)
        outcome.unchanged += len(drafts) - len(changed)
    progress(len(found), len(found))

    # What could not be read is not gone, so its notes stay.
    gone = [note.id for note in stale.values() if not _under(note, outcome.failed.keys())]
    for start in range(0, len(gone), _BATCH):
        outcome.forgotten += memory.forget(space=space, ids=gone[start : start + _BATCH])
    return outcome


def _drafts(path: Path, base: Path, encoding: str) -> list[Draft]:
    if path.stat().st_size > _MAX_FILE_BYTES:
        raise InvalidInput(f"it is larger than {_MAX_FILE_BYTES // 2**20} MiB; split it")
    source = path.as_posix().encode(errors="replace").decode()
    relative_path = path.relative_to(base).as_posix().encode(errors="replace").decode()
    seen: Counter[str] = Counter()
    drafts = []
    for title, text, metadata in readers.read(path, encoding):
        text = text.encode(errors="replace").decode()
        # A section with no title is known by its text, so that one inserted above it changes nothing.
        name = title if 0 < len(title) <= 100 and title.isprintable() else _digest(title or text)
        seen[name] += 1
        name += f" #{seen[name]}" if seen[name] > 1 else ""
        drafts.append(
            Draft(text, _key_prefix(source) + name, source, {**(metadata or {}), "relative_path": relative_path})
        )
        check(drafts[-1], "a section")
    return drafts


def _ingested(memory: Client, space: str, root: Path) -> Iterator[Note]:
    """Only the notes that an ingest made: an agent's note may name the same file as its source."""
    prefix = root.as_posix().encode(errors="replace").decode()
    for note in memory.notes(space, source_prefix=prefix[:MAX_LABEL_CHARACTERS]):
        if _under(note, {prefix}) and (note.key or "").startswith(_key_prefix(note.source or "")):
            yield note


def _key_prefix(source: str) -> str:
    return f"{source if len(source) < 350 else _digest(source)}#"


def _same(draft: Draft, note: Note | None) -> bool:
    """A file that is reached through another folder has another relative path, which is no change."""
    if note is None or note.text != draft.text or "relative_path" not in note.metadata:
        return False
    return all(
        note.metadata.get(name) == new for name, new in (draft.metadata or {}).items() if name != "relative_path"
    )


def _under(note: Note, paths: Collection[str]) -> bool:
    source = Path(note.source or "")
    return any(path.as_posix() in paths for path in (source, *source.parents))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]
