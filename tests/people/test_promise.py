"""Promise 11: no session is shown another person's data, and erasing a person reaches all that came from them."""

import base64
import contextlib
import gzip
import json
import random

import pytest

import rules
import talk
from talk import assistant, user
from tercet import NotFound
from tercet_server.storage import compression

TOPICS = ["parcel address", "refund for the order", "allergy", "appointment"]
STEPS = 90


class Person:
    """Each text that comes from a person holds their marker word."""

    def __init__(self, world, name):
        self.world, self.name, self.marker = world, name, f"{name}quokka{world.seed}"
        self.sessions = []
        self.open()

    def text(self):
        return f"About my {self.world.random.choice(TOPICS)}: it is {self.marker}, number {self.world.next_number()}."

    def open(self):
        choose, name = self.world.random.choice, f"chat-{self.world.next_number()}"
        task = choose([None, self.world.task, self.world.task])
        options = choose([{"capture": "people"}, {"capture": "people"}, {"spaces": ["people"]}])
        self.sessions.append(
            self.world.memory.session(name, task, format=choose(talk.FORMATS), subject=self.name, **options)
        )

    def act(self):
        choose = self.world.random.choice
        choose(
            [
                self.open_and_ask,
                self.ask,
                self.ask,
                self.note,
                self.rewind,
                self.fill,
                self.fork,
                self.delegate,
                *[self.use_tool] * 5,
            ]
        )()

    def open_and_ask(self):
        self.open()
        self.ask()

    def ask(self):
        session = self.world.random.choice(self.sessions)
        self.world.turn(session, [user(self.text()), assistant(self.text()), user(self.world.question())])
        self.world.refs.append(f"{session.id}:m{session.log()[-2].number}")

    def note(self):
        pinned, key = self.world.random.random() < 0.3, self.world.random.choice([None, *TOPICS])
        self.world.refs.append(
            self.world.memory.remember(self.text(), space="people", subject=self.name, key=key, pinned=pinned)
        )

    def fork(self):
        choose = self.world.random.choice
        self.sessions.append(
            choose(self.sessions).fork(f"fork-{self.world.next_number()}", format=choose(talk.FORMATS))
        )
        self.world.turn(self.sessions[-1], [user(self.world.question())])

    def delegate(self):
        """A finished subtask shows in its parent. It is about this person, or shared with an item of theirs."""
        world, own = self.world, self.world.random.random() < 0.5
        subtask = world.memory.create_task(
            self.text() if own else "Check", parent=world.task, subject=self.name if own else None
        )
        session = world.memory.session(f"helper-{world.next_number()}", subtask, subject=self.name)
        session.run_tool("tercet_set_fact", {"key": "finding", "value": self.text()})
        subtask.complete()
        world.refs.append(f"task:{subtask.id}")

    def rewind(self):
        session = self.world.random.choice(self.sessions)
        if log := session.log():
            session.rewind(f"m{self.world.random.choice(log).number}")

    def fill(self):
        session = self.world.random.choice(self.sessions)
        self.world.turn(session, [user(self.text()), *self.world.filler(session)], compact="stage")

    def use_tool(self):
        world, choose = self.world, self.world.random.choice
        session, text, ref = choose(self.sessions), self.text(), choose(world.refs)
        world.call(
            session,
            choose(
                [
                    *world.reading_calls(),
                    ("remember", {"text": text, "key": choose(TOPICS)}),
                    ("correct", {"ref": ref, "text": text}),
                    ("forget", {"ref": ref}),
                    ("set_fact", {"key": choose(TOPICS), "value": text}),
                    ("add_steps", {"steps": [text], "before": choose(["s1", "s2"])}),
                    ("update_step", {"step": choose(["s1", "s2"]), choose(["result", "text"]): text}),
                    ("record_decision", {"decision": text, "reason": text, "replaces": choose(["", "d1"])}),
                    ("record_evidence", {"criterion": "c1", "text": text, "ref": "m1", "status": "met"}),
                ]
            ),
        )
        world.refs.append(f"{session.id}:m1")


class World:
    """Three people, an anonymous session and a back office, on one task and one space."""

    def __init__(self, memory, seed):
        self.memory, self.seed, self.random = memory, seed, random.Random(seed)
        self.task = memory.create_task("Help the customers", criteria=["They are helped"], steps=["Greet them"])
        self.refs = [memory.remember("Refunds take five days.", space="people"), "task:f1", "task:d1", "task:s2", "m1"]
        self.contexts, self.number = [], 0
        self.people = [Person(self, name) for name in ("ann", "bob", "cho")]
        self.anonymous = memory.session("anonymous", self.task, capture="people")
        self.office = memory.session("office", self.task, spaces=["people"], all_subjects=True)

    def next_number(self):
        self.number += 1
        return self.number

    def question(self):
        return f"What do you know about the {self.random.choice(TOPICS)}?"

    def filler(self, session):
        return [
            message for _ in range(4) for message in talk.round(session.format, self.next_number(), talk.prose(200))
        ]

    def reading_calls(self):
        topic = self.random.choice(TOPICS)
        return [
            ("recall", {"query": topic}),
            ("search", {"query": topic}),
            ("read", {"ref": self.random.choice(self.refs)}),
        ]

    def call(self, session, tool):
        call = talk.calls(session.format, (f"call_{self.next_number()}", f"tercet_{tool[0]}", tool[1]), text="Wait")
        self.turn(session, [user(self.question()), *call, *session.answer(call)])

    def turn(self, session, messages, **options):
        context = session.assemble(messages, budget=self.random.choice([1500, 4000]), **options)
        rules.check(session.format, context.request)
        self.contexts.append(context)
        if context.report.nearly_full:
            session.summarise(self.retell)
        if not session.all_subjects:
            found = self.memory.search(self.random.choice(TOPICS), for_session=session)
            others = [person.marker for person in self.people if person.name != session.subject]
            assert not [marker for marker in others if marker in context.request_json + str(found)]
        return context

    def retell(self, **request):
        """A model whose summary repeats every marker that it is shown."""
        return assistant("\n".join(["We talked.", *(p.marker for p in self.people if p.marker in str(request))]))

    def step(self):
        if self.random.random() < 0.75:
            self.random.choice(self.people).act()
        elif self.random.random() < 0.25:
            session = self.random.choice([self.anonymous, self.office])
            self.turn(session, [user(self.question()), *self.filler(session)], compact="stage")
        else:
            self.call(
                self.random.choice([self.anonymous, self.office, self.office]), self.random.choice(self.reading_calls())
            )

    def everything_readable(self, words):
        """What each call that reads gives, where it still gives anything."""
        memory, sessions = (
            self.memory,
            [s for person in self.people for s in person.sessions] + [self.anonymous, self.office],
        )
        calls = [
            *(memory.find_sessions, memory.find_events, memory.find_tasks, memory.erasures, memory.spaces),
            lambda: memory.notes("people", include_ended=True),
            lambda: [memory.recall(topic, space="people", limit=100) for topic in TOPICS],
            lambda: [memory.search(query, 100) for query in (words, *TOPICS)],
            lambda: [self.task.state(at=version) for version in range(1, self.task.state().version + 1)],
            *(lambda c=c: (memory.replay(c.id).request_json, memory.explain(c.id)) for c in self.contexts),
            *(lambda s=s: memory.transcript(s) for s in sessions),
            *(lambda s=s: (s.messages(), s.search(words), [s.search(topic) for topic in TOPICS]) for s in sessions),
            *(lambda s=s: self.turn(s, [user(self.question())], compact="stage").request_json for s in sessions),
            *(lambda ref=ref: self.office.read(ref) for ref in self.refs),
        ]
        for call in calls:
            with contextlib.suppress(NotFound):
                yield str(call())


def backup_text(server, path):
    """The file with its texts decompressed."""
    server.operator().backup(path)
    lines = gzip.decompress(path.read_bytes()).splitlines()
    bodies = (json.loads(line).get("row", {}).get("body") for line in lines if b'"base64"' in line)
    packed = (base64.b64decode(body["base64"]) for body in bodies if body and "base64" in body)
    return b"\n".join([*lines, *map(compression.unpack, packed)]).decode(errors="replace")


@pytest.mark.parametrize("seed", range(3))
def test_nobody_is_shown_anothers_data_and_an_erased_person_is_gone(server, memory, tmp_path, seed):
    world = World(memory, seed)
    for _ in range(STEPS):
        world.step()
    erased, kept = world.people[:2]
    office = "".join(context.request_json for context in world.contexts if world.office.id[4:] in context.id)
    assert erased.marker in office

    memory.erase(subject=erased.name)
    for text in (
        "\n".join(world.everything_readable(f"{erased.marker} {kept.marker}")),
        backup_text(server, tmp_path / "backup.gz"),
    ):
        at = text.find(erased.marker)
        assert at < 0, text[max(0, at - 400) : at + 100]
        assert kept.marker in text
    assert [chain.problem for chain in memory.verify_all() if not chain.ok] == []
