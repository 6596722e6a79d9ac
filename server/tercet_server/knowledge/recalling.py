"""Chooses the notes for one context."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tercet_server.context.sources import Passage, Recalled
from tercet_server.knowledge.candidates import CandidateSearch
from tercet_server.knowledge.duplicates import repeats
from tercet_server.knowledge.search import Search

MIN_RELEVANCE = 0.35


@dataclass(frozen=True)
class Recall:
    """One that is under way."""

    search: Search
    begun: Sequence[CandidateSearch]
    limit: int

    def finish(self, shown: Mapping[str, str]) -> Recalled:
        """`shown` maps the id of each note in the context to its passage.

        Shown notes count towards `limit` where they are among the best, so a repeated query adds nothing.
        """
        matches, degraded = self.search.finish(self.begun)
        relevant = [match for match in matches if match.relevance >= MIN_RELEVANCE][: 2 * self.limit]
        passages: list[Passage] = []
        seen, places, unread = list(shown.values()), self.limit, relevant
        while places and unread:  # more are read only where one is a repeat, or has just ended
            best, unread = unread[:places], unread[places:]
            places -= sum(match.note_id in shown for match in best)
            for passage in self.search.passages([match for match in best if match.note_id not in shown]):
                if not repeats(passage.text, seen):
                    passages.append(passage)
                    seen.append(passage.text)
                    places -= 1
        return Recalled(tuple(passages), frozenset(m.note_id for m in relevant if m.note_id in shown), degraded)
