"""Two agents share one task and one space, on a real server. No API key is needed: a script plays the model."""

import ast
import json
import socket
import subprocess
import sys
import sysconfig
import tempfile
import time
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from tercet import Client

LIBRARY = Path(sysconfig.get_path("stdlib"))
PACKAGES = ("asyncio", "concurrent", "email", "http", "json", "logging", "urllib")
BUDGET, TURNS = 8000, 64
RULE = "Report deprecated functions separately"
SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}, "text": {"type": "string"}}}
TOOLS = [
    {"name": "read_file", "description": "Reads the start of a source file.", "inputSchema": SCHEMA},
    {"name": "grep", "description": "Lists the lines of a source file that hold a text.", "inputSchema": SCHEMA},
]
FILES = [path.relative_to(LIBRARY).as_posix() for name in PACKAGES for path in sorted((LIBRARY / name).rglob("*.py"))]


def source(path):
    return (LIBRARY / path).read_text(encoding="utf-8")


def read_file(path):
    return "\n".join(source(path).splitlines()[:110])


def grep(path, text):
    lines = enumerate(source(path).splitlines(), 1)
    return "\n".join(f"{path}:{number}: {line.strip()}" for number, line in lines if text in line) or "No match."


def documentation():
    for path in FILES:
        for node in ast.walk(ast.parse(source(path))):
            if isinstance(node, ast.FunctionDef) and (text := ast.get_docstring(node)):
                yield f"{path} {node.name}(): {text.splitlines()[0]}"


def tool_round(turn):
    """The scripted model's reply, and the real tool's result."""
    path = [path for path in FILES if "timeout" in source(path)][turn // 2 % 20]
    tool, arguments = (grep, {"path": path, "text": "timeout"}) if turn % 2 else (read_file, {"path": path})
    call = {
        "id": f"call_{turn}",
        "type": "function",
        "function": {"name": tool.__name__, "arguments": json.dumps(arguments)},
    }
    return [
        {"role": "assistant", "content": f"Checking how {path} handles a timeout.", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call["id"], "content": tool(**arguments)},
    ]


@contextmanager
def server():
    with tempfile.TemporaryDirectory() as folder, socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
        probe.close()
        process = subprocess.Popen(
            [sys.executable, "-m", "tercet", "serve", "--data", folder, "--port", str(port), "--log-level", "warning"]
        )
        try:
            while process.poll() is None:
                with socket.socket() as knock:
                    if knock.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.1)
            else:
                sys.exit("The server did not start.")
            yield Client(f"127.0.0.1:{port}", token=Path(folder, "admin.token").read_text())
        finally:
            process.terminate()
            process.wait()


def run(admin):
    coder, reviewer = (Client(admin.address, token=admin.create_token(name)) for name in ("coder", "reviewer"))
    auditor = Client(admin.address, token=admin.create_token("auditor", role="auditor"))
    notes = reviewer.remember_many(documentation(), space="library")
    task = reviewer.create_task(
        "List how Python's library handles timeouts",
        criteria=["Every module with a timeout is covered"],
        constraints=["Change no file", ("Keep the list short", "low")],
    )
    session = coder.session("survey", task=task, spaces=["library"])
    contexts = [
        session.assemble(
            [{"role": "user", "content": "Start the survey."}], budget=BUDGET, tools=TOOLS + session.tools()
        )
    ]
    for turn in range(TURNS):
        if turn == TURNS // 2:
            moment_before = datetime.now(UTC)
            reviewer.task(task.id).add_constraint(RULE, reason="They go in another report")
        contexts.append(session.assemble(tool_round(turn)))

    print(f"\nOne task, {len(notes):,} notes, {TURNS} turns of real tool calls, and a budget of {BUDGET:,} tokens.\n")
    show_zones(contexts)
    arrival = next(turn for turn, context in enumerate(contexts) if RULE in context.messages[0]["content"])
    print(f'\nConstraint  The reviewer added "{RULE}" after turn {TURNS // 2}.')
    print(f"            It is in the coder's system text from turn {arrival}.")
    recalled = next(context.report.notes[0] for context in reversed(contexts) if context.report.notes)
    print(f"Recall      {coder.note(recalled).text[:95]}")
    cuts = (cut for context in contexts for cut in context.report.cuts if cut.stage in ("clear", "collapse"))
    dropped = next(cuts).source.rpartition("-")[2]  # A collapse names a range of refs.
    original = session.read(dropped)
    print(f"Ref         {dropped} left the context. Read back, it has {len(original):,} characters and begins:")
    print(f"            {original.splitlines()[0][:95]}")

    print("\nAudit       What was the coder told, who had changed the task, and was the rule in its context?")
    for label, moment in ((f"turn {TURNS // 2}", moment_before), ("now", None)):
        told = auditor.told("coder", at=moment, rule="deprecated functions")
        print(f"  {label:<10}{told.context.id}, {told.context.tokens:,} tokens, task by {', '.join(told.changed_by)}.")
        print(f"            Rule {'held' if told.rule.held else 'not held'}: {told.rule.reason}")
    same = all(auditor.replay(context.id) == context for context in contexts)
    verified = all(chain.ok for chain in auditor.verify_all())
    print(f"  All {len(contexts)} contexts replay byte for byte: {same}. The hash chains verify: {verified}.")


def show_zones(contexts):
    zones = ("tools", "system", "knowledge", "summary", "evidence", "history")
    print("turn", *(f"{zone:>9}" for zone in (*zones, "total", "cached")), " rewritten for")
    rewrites = [turn for turn, context in enumerate(contexts) if context.report.rewrite]
    first, task_change = rewrites[1], next(turn for turn in rewrites if contexts[turn].report.rewrite == "task")
    for turn in sorted({0, first - 1, first, first + 1, task_change, rewrites[-1], TURNS}):
        report = contexts[turn].report
        figures = [*(report.by_zone.get(zone, 0) for zone in zones), report.tokens, report.reused_tokens]
        print(f"{turn:>4}", *(f"{figure:>9,}" for figure in figures), f" {report.rewrite}".rstrip())
    compactions = sum(context.report.rewrite == "compaction" for context in contexts)
    cached = sum(context.report.reused_tokens for context in contexts) / sum(context.tokens for context in contexts)
    largest = max(context.tokens for context in contexts)
    print(f"{compactions} compactions. The largest context had {largest:,} tokens; {cached:.0%} of all were cacheable.")


if __name__ == "__main__":
    with server() as client:
        run(client)
