"""Many people in one space: a turn must take at most 1.5 times as long as with one, and bring the same notes.

    python benchmarks/subjects.py [--people 10000]

Each person has the same few notes, and the space also has shared ones. Turns in the crowded space, each for a person
whose index is not loaded yet, alternate with turns in a space that holds one person.
"""

import argparse
import statistics
import sys
import tempfile
import time
from pathlib import Path

from tercet.notes import Draft

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import handbook
from servers import Server

_OWN_NOTES = ("Lives at 4 Mill Lane in Leeds", "Prefers parcel lockers", "Returned a kettle in May", "Pays by invoice")
_QUESTIONS = ("Where do I live?", "How do I like my parcels delivered?", "What did I send back?", "How do I pay?")
_TURNS, _MAX_RATIO = 200, 1.5


def fill(memory, space, people):
    memory.remember_many(handbook.NOTES.values(), space=space)
    memory.remember_many((Draft(text, subject=f"p{n}") for n in range(people) for text in _OWN_NOTES), space=space)


def turn(memory, space, person, number):
    """Gives its milliseconds, and the texts of the notes that it brought."""
    session = memory.session(f"{space}-{number}", spaces=[space], subject=f"p{person}")
    start = time.perf_counter()
    context = session.assemble([{"role": "user", "content": _QUESTIONS[number % len(_QUESTIONS)]}], budget=4000)
    return 1000 * (time.perf_counter() - start), [memory.note(id).text for id in context.report.notes]


def main(people):
    with tempfile.TemporaryDirectory() as folder, Server(Path(folder)) as server, server.operator() as memory:
        fill(memory, "alone", 1)
        fill(memory, "crowd", people)
        pairs = [(turn(memory, "alone", 0, n), turn(memory, "crowd", n * people // _TURNS, n)) for n in range(_TURNS)]
    alone, crowd = (statistics.median(pair[side][0] for pair in pairs) for side in (0, 1))
    same = sum(one[1] == other[1] != [] for one, other in pairs)
    print(f"Alone {alone:.1f} ms, among {people:,} people {crowd:.1f} ms: {crowd / alone:.2f} times as long.")
    print(f"{same} of {_TURNS} turns brought the same notes.")
    return crowd / alone > _MAX_RATIO or same < _TURNS


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--people", type=int, default=10_000)
    sys.exit(main(parser.parse_args().people))
