"""Long-term knowledge: notes in named spaces."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any, Unpack

from tercet import wire
from tercet.arguments import listed
from tercet.errors import InvalidInput
from tercet.notes import Draft, Filter, Hits, Note, NoteHit, Space, check
from tercet.operation import Handle, Steps, Transport, ask, collect, operation
from tercet.v1 import knowledge_pb2 as pb

# A batch is embedded in seconds, well inside a call's deadline.
_BATCH_NOTES, _BATCH_BYTES = 250, 100_000


class KnowledgeCalls[Mode: Transport](Handle[Mode]):
    @operation
    def remember(
        self,
        text: str,
        *,
        space: str,
        key: str | None = None,
        source: str | None = None,
        metadata: dict[str, Any] | None = None,
        subject: str | None = None,
        expires_at: datetime | None = None,
        time: datetime | None = None,
        pinned: bool = False,
    ) -> Steps[str]:
        """Stores a note and returns its id. A repeat gives the existing id, and a key supersedes the older note.

        A note with a `subject` is shown only in that subject's sessions, and its key is that subject's own.
        A `pinned` note is in every context of the sessions that may see it.
        """
        if not isinstance(text, str):
            raise InvalidInput("`remember` takes one string; for several, use `remember_many`.")
        draft = Draft(text, key, source, metadata, subject, expires_at, time, pinned)
        return (yield from _remember([draft], space))[0]

    @operation
    def remember_many(self, texts: Iterable[str | Draft], *, space: str) -> Steps[list[str]]:
        """Stores any number of notes and returns their ids, in order.

        All are checked first, then sent in batches. After an outage midway, call it again: repeats are not stored.
        """
        if isinstance(texts, str):
            raise InvalidInput("remember_many takes a list of texts; for one text, use remember.")
        return (yield from _remember([text if isinstance(text, Draft) else Draft(text) for text in texts], space))

    @operation
    def recall(
        self,
        query: str,
        *,
        space: str | Sequence[str] = (),
        limit: int = 10,
        min_relevance: float = 0,
        neighbours: bool = False,
        **where: Unpack[Filter],
    ) -> Steps[Hits]:
        """The best live notes in a space, or in a list of spaces. Without `subject=`, it searches everyone's."""
        request = wire.encode(
            pb.RecallRequest,
            query=query,
            spaces=listed(space),
            limit=limit,
            min_relevance=min_relevance,
            neighbours=neighbours,
            filter=_filter(where),
        )
        if limit == 0:
            return Hits()
        reply = yield from ask(request, pb.RecallResponse)
        return Hits((wire.decode(NoteHit, hit) for hit in reply.hits), reply.degraded, reply.missing_spaces)

    @operation
    def note(self, id: str) -> Steps[Note]:
        """One note with its whole text, in any state."""
        return wire.decode(Note, (yield from ask(wire.encode(pb.GetNoteRequest, id=id), pb.Note)))

    @operation
    def notes(
        self, space: str, *, include_ended: bool = False, limit: int | None = None, **where: Unpack[Filter]
    ) -> Steps[list[Note]]:
        """A space's live notes, in the order they were stored."""
        request = wire.encode(pb.ListNotesRequest, space=space, include_ended=include_ended, filter=_filter(where))
        return (yield from collect(request, "notes", Note, limit))

    @operation
    def note_history(self, id: str) -> Steps[list[Note]]:
        """Every version of a note, oldest first."""
        return (yield from collect(wire.encode(pb.ListNoteVersionsRequest, id=id), "notes", Note))

    @operation
    def count_notes(self, space: str, **where: Unpack[Filter]) -> Steps[int]:
        """How many live notes in the space match the conditions."""
        request = wire.encode(pb.CountNotesRequest, space=space, filter=_filter(where))
        return (yield from ask(request, pb.NoteCount)).count

    @operation
    def update_note(
        self,
        id: str,
        *,
        text: str | None = None,
        source: str | None = None,
        metadata: dict[str, Any] | None = None,
        expires_at: datetime | None = None,
        permanent: bool = False,
        pinned: bool | None = None,
    ) -> Steps[Note]:
        """Supersedes a live note with a changed one, which has a new id.

        `metadata` is merged in, and None removes a member. `permanent` removes the expiry.
        """
        change = wire.encode(
            pb.NoteChange,
            text=text,
            source=source,
            metadata=metadata,
            expires_at=expires_at,
            permanent=permanent,
            pinned=pinned,
        )
        return wire.decode(Note, (yield from ask(wire.encode(pb.UpdateNoteRequest, id=id, change=change), pb.Note)))

    @operation
    def update_notes(
        self,
        space: str,
        where: Filter,
        *,
        source: str | None = None,
        metadata: dict[str, Any] | None = None,
        expires_at: datetime | None = None,
        permanent: bool = False,
        pinned: bool | None = None,
    ) -> Steps[int]:
        """Updates each live note that matches, and counts those that changed."""
        change = wire.encode(
            pb.NoteChange, source=source, metadata=metadata, expires_at=expires_at, permanent=permanent, pinned=pinned
        )
        request = wire.encode(pb.UpdateNotesRequest, space=space, filter=_filter(where, strict=True), change=change)
        return (yield from ask(request, pb.NoteCount)).count

    @operation
    def forget(self, id: str | None = None, *, space: str | None = None, **where: Unpack[Filter]) -> Steps[int]:
        """Ends recall of one note, of a space's notes that match, or of a whole space, and counts them.

        The text stays on record; `erase` destroys it.
        """
        request = wire.encode(pb.ForgetRequest, id=id, space=space, filter=_filter(where, strict=True))
        return (yield from ask(request, pb.NoteCount)).count

    @operation
    def spaces(self) -> Steps[list[Space]]:
        """The spaces that the token may use, by name."""
        return (yield from collect(pb.ListSpacesRequest(), "spaces", Space))


def _filter(where: Filter, strict: bool = False) -> pb.NoteFilter:
    """An empty condition would match every note. For a write, `strict`, that is never what was meant."""
    for name, value in where.items():
        if not value and value is not False and (strict or (name == "ids" and value is not None)):
            raise InvalidInput(
                f"The condition `{name}` is empty; give it a value, or leave it out to match every note."
            )
    return wire.encode(pb.NoteFilter, **where)


def _remember(drafts: Sequence[Draft], space: str) -> Steps[list[str]]:
    ids: list[str] = []
    for batch in list(_batches(drafts)):
        request = wire.encode(pb.RememberRequest, space=space, notes=batch)
        ids += (yield from ask(request, pb.RememberResponse)).ids
    return ids


def _batches(drafts: Sequence[Draft]) -> Iterator[list[pb.NoteDraft]]:
    batch: list[pb.NoteDraft] = []
    total = 0
    for position, draft in enumerate(drafts):
        what = f"The note at index {position}" if len(drafts) > 1 else "A note"
        message, size = wire.encode(pb.NoteDraft, draft), check(draft, what)
        if batch and (len(batch) == _BATCH_NOTES or total + size > _BATCH_BYTES):
            yield batch
            batch, total = [], 0
        batch.append(message)
        total += size
    if batch:
        yield batch
