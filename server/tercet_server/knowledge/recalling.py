"""Chooses the notes for one context."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tercet_server.context.sources import Passage, Recalled
from tercet_server.knowledge.candidates import CandidateSearch
from tercet_server.knowledge.duplicates import repeats
from tercet_server.knowledge.search import Search, StoredPassage

MIN_RELEVANCE = 0.35


@dataclass(frozen=True)
class NotePassage(Passage):
    subject: str | None = None
    pinned: bool = False
    # The next three are set on a captured message.
    session_id: str | None = None
    message: int | None = None
    speaker: str | None = None
    # The previous and the next passage of the same source, if they were asked for.
    before: "NotePassage | None" = None
    after: "NotePassage | None" = None


def note_passage(
    stored: StoredPassage, before: StoredPassage | None = None, after: StoredPassage | None = None
) -> NotePassage:
    return NotePassage(
        note_id=stored.id,
        text=stored.text,
        source=stored.source or stored.author,
        time=stored.time,
        salt=stored.salt,
        subject=stored.subject,
        pinned=stored.pinned,
        session_id=stored.session_id,
        message=stored.message,
        speaker=stored.metadata.get("speaker") if stored.session_id else None,
        before=note_passage(before) if before else None,
        after=note_passage(after) if after else None,
    )


@dataclass(frozen=True)
class Recall:
    """A recall that is under way."""

    search: Search
    begun: Sequence[CandidateSearch]
    limit: int

    def finish(self, shown: Mapping[str, str], with_neighbours: bool = False) -> Recalled:
        """`shown` maps the id of each note in the context to its passage.

        Shown notes count towards `limit` where they are among the best, so a repeated query adds nothing.
        """
        matches, degraded = self.search.finish(self.begun)
        relevant = [match for match in matches if match.relevance >= MIN_RELEVANCE][: 2 * self.limit]
        passages: list[Passage] = []
        seen, places, unread = list(shown.values()), self.limit, relevant
        while places and unread:  # More are read only where one is a repeat, or has just ended.
            best, unread = unread[:places], unread[places:]
            new = [match for match in best if match.passage.note_id not in shown]
            places -= len(best) - len(new)
            for _, stored, before, after in self.search.read_matches(new, with_neighbours):
                if not repeats(stored.text, seen):
                    passages.append(note_passage(stored, before, after))
                    seen.append(stored.text)
                    places -= 1
        still_relevant = frozenset(match.passage.note_id for match in relevant) & shown.keys()
        return Recalled(tuple(passages), frozenset(still_relevant), degraded)
