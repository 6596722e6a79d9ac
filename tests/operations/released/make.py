"""Writes the files in this folder with Tercet 0.1.0. They show that what that release stored still opens.

    mkdir /tmp/release && git archive 7666ec9 | tar -x -C /tmp/release
    PYTHONPATH=/tmp/release/client:/tmp/release/server:/tmp/release/tests python tests/operations/released/make.py

Do not write them again with a later version. The tokens in them open nothing but copies of this data.
"""

import dataclasses
import gzip
import json
import tarfile
import tempfile
from pathlib import Path

import talk
import tercet

HERE = Path(__file__).parent
BUDGET = 2500


def fill(memory):
    """Stores a task, notes and a compacted session in each format, and erases one person."""
    task = memory.create_task("Move billing to PostgreSQL", ["All tests pass"], steps=["Copy the invoices table"])
    task.add_constraint("Never touch production", source="the operator")
    task.record_decision("Copy in batches", reason="The table is large", rejected=["One transaction"])
    task.set_fact("rows", {"invoices": 48213})
    memory.remember("Billing runs PostgreSQL 14", space="team", key="billing-db")
    memory.remember("Billing runs PostgreSQL 15", space="team", key="billing-db")
    memory.remember("账单数据库的端口是5433", space="team", metadata={"language": "zh"})
    memory.remember("Bob wants his invoices by post", space="team", key="delivery", subject="bob")
    memory.remember("Ann's invoices go to 4 Juniper Lane", space="team", subject="ann")

    contexts, sessions = [], {}
    for format in talk.FORMATS:
        session = memory.session(format, task=task, spaces=["team"], format=format, subject="bob")
        opening = [talk.system("You migrate databases."), talk.user("Which PostgreSQL does billing run? Keep ORD-7.")]
        contexts.append(session.assemble(opening, budget=BUDGET, tools=[talk.tool("fetch")]))
        contexts.append(session.assemble(talk.round(format, 0, talk.prose(3000) + " ORD-48213")))
        contexts += talk.work(session, 12, start=1, words=250)
        [kept] = session.append([talk.assistant("The copy is done.")])
        session.append([talk.user("A message that is taken back.")])
        session.rewind(kept)
        picture = talk.user([talk.image(format)])
        contexts.append(session.assemble([picture, talk.user("Where do Ann's invoices go?")], key=f"{format}-last"))
        sessions[format] = session
    assert sum(context.report.rewrite == "compaction" for context in contexts) >= len(sessions)
    task.add_evidence("c1", "The copy is complete", ref=f"{sessions['openai'].id}:m2")

    refund = memory.create_task("Refund Ann's order", subject="ann")
    chat = memory.session("ann", task=refund, spaces=["team"])
    contexts.append(chat.assemble([talk.user("I live at 4 Juniper Lane. Where do my invoices go?")], budget=BUDGET))
    memory.erase(subject="ann")
    return task, sessions, contexts


def main():
    with tempfile.TemporaryDirectory() as scratch:
        data = Path(scratch) / "data"
        with tercet.local(data) as operator:
            token = operator.create_token("coder", role="admin", tenant="acme")
            with tercet.Client(operator.address, token=token) as memory:
                task, sessions, contexts = fill(memory)
                expected = {
                    "token": token,
                    "task": task.id,
                    "task_events": [[event.kind, event.text, event.hash] for event in task.history()],
                    "notes": {note.id: note.text for note in memory.notes("team", include_ended=True)},
                    "messages": {name: session.messages() for name, session in sessions.items()},
                    "contexts": {context.id: memory.replay(context.id).request_json for context in contexts},
                    "heads": {chain.id: chain.head for chain in memory.verify_all()},
                    "erasure": dataclasses.asdict(memory.erasures()[0]),
                }
                memory.export_tenant(HERE / "tenant.jsonl.gz")
            operator.backup(HERE / "backup.jsonl.gz")
        (HERE / "expected.json.gz").write_bytes(gzip.compress(json.dumps(expected, default=str).encode()))
        with tarfile.open(HERE / "data.tar.gz", "w:gz") as archive:
            archive.add(data, "data")


if __name__ == "__main__":
    main()
