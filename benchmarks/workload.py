"""Notes, questions and agent turns, all drawn from the source of Python's own library."""

import ast
import functools
import itertools
import json
import random
import statistics
import sysconfig
import time
from pathlib import Path

_LIBRARY = Path(sysconfig.get_path("stdlib"))
_choose = random.Random(0).choice
_PACKAGES = ("", "asyncio", "email", "http", "importlib", "logging", "multiprocessing", "unittest", "urllib", "xml/dom")


@functools.cache
def _sources():
    paths = [path for package in _PACKAGES for path in sorted((_LIBRARY / package).glob("*.py"))]
    return {path.relative_to(_LIBRARY).as_posix(): path.read_text(encoding="utf-8") for path in paths}


@functools.cache
def _documented():
    functions = (
        (path, node)
        for path, text in _sources().items()
        for node in ast.walk(ast.parse(text))
        if isinstance(node, ast.FunctionDef)
    )
    return [(path, node.name, " ".join(doc.split())) for path, node in functions if (doc := ast.get_docstring(node))]


def notes(count, start=0, characters=200):
    cycle = itertools.islice(itertools.cycle(_documented()), start, start + count)
    return [f"{n} {name}(): {doc[:characters]}" for n, (path, name, doc) in enumerate(cycle, start)]


def question():
    return "How do I " + " ".join(_choose(_documented())[2].lower().split()[:8])


def source_text(characters, seed=0):
    """Past a million characters it repeats, so that a larger text has the same mix of ASCII and wider ones."""
    joined, piece = _joined(), min(characters, 1_000_000)
    start = random.Random(seed).randrange(len(joined) - piece)
    return joined[start : start + piece] * (characters // piece)


@functools.cache
def _joined():
    return "\n".join(_sources().values())


def tool_round(number, characters=2400):
    """About 600 tokens, unless it is given another size."""
    path, name, _ = random.Random(number).choice(_documented())
    function = {"name": "read_file", "arguments": json.dumps({"path": path, "offset": number})}
    call = {"id": f"call_{number}", "type": "function", "function": function}
    return [
        {"role": "assistant", "content": f"Next I will look at what {name} does.", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call["id"], "content": source_text(characters, number)},
    ]


OPENING = [
    {"role": "system", "content": "You are a careful engineer."},
    {"role": "user", "content": "Review the library."},
]


def milliseconds(work, *arguments, **options):
    start = time.perf_counter()
    work(*arguments, **options)
    return 1000 * (time.perf_counter() - start)


def p95(times):
    return statistics.quantiles(times, n=20)[-1]
