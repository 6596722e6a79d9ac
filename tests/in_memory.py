"""Drives the engine as a session would, with a list in place of the database."""

import dataclasses
import json
from datetime import UTC, datetime, timedelta

from tercet import jsontext
from tercet_server.context import engine
from tercet_server.context.budget import in_model_tokens, plan_budget
from tercet_server.context.policy import Policy
from tercet_server.context.sources import Brief, Constraint, Criterion, Progress
from tercet_server.context.tokens import token_counter
from tercet_server.context.turn import Compact, History, Outcome, Setup, Turn
from tercet_server.context.view import View
from tercet_server.formats import format_for
from tercet_server.formats.base import Slot
from tercet_server.formats.model_table import Model
from tercet_server.formats.parts import Category
from tercet_server.sessions.log import Details, StoredMessage

START = datetime(2027, 1, 4, 9, tzinfo=UTC)


@dataclasses.dataclass
class Context:
    outcome: Outcome
    request: dict
    messages: list
    system: object
    tokens: int

    @property
    def cuts(self):
        return [*self.outcome.view.omitted, *(cut for fragment in self.outcome.added for cut in fragment.cuts)]


class Task:
    def __init__(self, goal, criteria=(), constraints=()):
        self.brief = Brief(
            "task_1",
            1,
            goal,
            tuple(Criterion(f"a{i}", text, "open") for i, text in enumerate(criteria, 1)),
            tuple(Constraint(f"con_{i}", *pair) for i, pair in enumerate(constraints, 1)),
        )

    def meet(self, id):
        criteria = tuple(dataclasses.replace(c, status="met") if c.id == id else c for c in self.brief.criteria)
        self.brief = dataclasses.replace(self.brief, version=self.brief.version + 1, criteria=criteria)

    def set_fact(self, key, value):
        version = self.brief.version + 1
        others = [item for item in self.brief.progress if item.id != key]
        fact = Progress(key, "fact", f"{key}: {value}", "tester", version)
        self.brief = dataclasses.replace(self.brief, version=version, progress=(*others, fact))


class Session:
    def __init__(self, format="openai", model="", task=None, policy=None, budget=4000):
        self.format, self.task, self.policy, self.budget = format, task, policy or Policy(), budget
        self._format = format_for(format, Model(model or ""), self.policy.template)
        self.log, self.view, self.history, self.setup = [], View(), History(), Setup()

    def turn(self, messages, **inputs):
        """The engine's inputs for these messages, and the messages as the log would hold them."""
        new, in_prompt = [], True
        for message in messages:
            in_prompt = in_prompt and self._format.is_system(message)
            details = Details.read(message.get("tercet", {}))
            if in_prompt:
                details = Details(Category.PROMPT_CONTINUED if new else Category.PROMPT)
            number = len(self.log) + len(new) + 1
            new.append(StoredMessage(number, START + timedelta(seconds=number), "", jsontext.dump(message), details))
        if "compact" in inputs:
            inputs["compact"] = Compact(inputs["compact"])
        turn = Turn(
            new=self._parts(new),
            budget=plan_budget(self._format.model, self.policy, self.budget, 0),
            format=self._format,
            counter=token_counter(),
            policy=self.policy,
            setup=self.setup,
            brief=self.task and self.task.brief,
            factor=self._format.model.starting_factor,
            **inputs,
        )
        return turn, new

    def history_for_rewrite(self):
        needed = [self.log[number - 1] for number in engine.messages_needed(self.view)]
        return dataclasses.replace(self.history, parts=self._parts(needed))

    def assemble(self, messages=(), budget=None, tools=None, **inputs):
        self.budget = budget or self.budget
        if tools is not None:
            self.setup = Setup(tools, mark=json.dumps(tools))
        turn, new = self.turn(messages, **inputs)
        outcome = engine.try_append(self.view, turn) or engine.rewrite(self.view, turn, self.history_for_rewrite())
        self.log += new
        self.view = outcome.view
        if outcome.summary:  # it goes through its stored form, as it would between two servers
            self.history = dataclasses.replace(self.history, summary=outcome.summary.read(outcome.summary.written()))
        return self._context(outcome, turn)

    def _parts(self, messages):
        return [part for message in messages for part in message.parts(self._format)]

    def _context(self, outcome, turn):
        format, fragments = self._format, outcome.view.fragments
        slots = [(f.slot, body) for f in fragments if f.slot is not Slot.MESSAGES for body in f.bodies]
        messages = b",".join(body for f in fragments if f.slot is Slot.MESSAGES for body in f.bodies)
        request = json.loads(format.build_request({"model": format.model.name}, slots, messages))
        tokens = in_model_tokens(outcome.view.tokens, turn.factor)
        return Context(outcome, request, request[format.messages_key], request.get(format.system_key), tokens)
