"""Agents that write without pause, and afterwards check every acknowledged write against what is stored."""

import contextlib
import hashlib
import random
import threading
import time
from collections import Counter

import httpx

import talk
from servers import Proxy, eventually
from tercet import Client, Unavailable
from upstream import Upstream

AGENTS = 32
_WORDS = ("invoice", "ledger", "schema", "replica", "index", "deploy", "rollback", "queue", "cache", "backup")


class Agent(threading.Thread):
    def __init__(self, memory, name, task_id, seed):
        super().__init__(name=name, daemon=True)
        self.memory, self.task, self.random = memory, memory.task(task_id), random.Random(f"{seed} {name}")
        self.session = memory.session(name, task=task_id, spaces=["team"], subject=name, capture="people")
        self.messages, self.contexts, self.notes, self.facts = [], {}, {}, []
        self.acknowledged = self.refused = 0
        self.stopping, self.error = False, None

    def run(self):
        try:
            while not self.stopping:
                text = f"{self.name} {self.acknowledged + self.refused}: {' '.join(self.random.choices(_WORDS, k=8))}"
                write = self.random.choice([self.assemble, self.assemble, self.append, self.set_fact, self.remember])
                try:
                    write(text)
                    self.acknowledged += 1
                except Unavailable:
                    self.refused += 1
        except Exception as error:
            self.error = error

    def assemble(self, text):
        message = {"role": "user", "content": text}
        context = self._until_stored(lambda: self.session.assemble([message], budget=2000, key=text))
        self.messages.append(message)
        self.contexts[context.id] = _digest(context)

    def append(self, text):
        message = {"role": "assistant", "content": text}
        self._until_stored(lambda: self.session.append([message], key=text))
        self.messages.append(message)

    def set_fact(self, text):
        self.task.set_fact(self.name, text)
        self.facts.append(text)

    def remember(self, text):
        self.notes[self.memory.remember(text, space="team", key=self.name)] = text

    def _until_stored(self, write):
        """An outage may outlast the SDK's own retries. The key makes a later try the same write."""
        for _ in range(20):
            try:
                return write()
            except Unavailable:
                self.refused += 1
                time.sleep(0.2)
        raise AssertionError("The server did not come back.")


class Chat(threading.Thread):
    """A client of the proxy. While the server is down its requests pass through, and the log catches up later."""

    def __init__(self, url):
        super().__init__(name="chat", daemon=True)
        self.url, self.history, self.stopping, self.error = url, [], threading.Event(), None

    def run(self):
        try:
            while not self.stopping.wait(0.2):
                self.say()
        except Exception as error:
            self.error = error

    def say(self):
        self.history.append(talk.user(f"Question {len(self.history)}"))
        request, key = {"model": "gpt-4o", "messages": self.history}, {"Authorization": "Bearer unused"}
        reply = httpx.post(f"{self.url}/v1/chat/completions", json=request, headers=key, timeout=120, trust_env=False)
        self.history.append(reply.raise_for_status().json()["choices"][0]["message"])


@contextlib.contextmanager
def chatting(server, found):
    """Runs a chat through a proxy in front of the server, and then adds to `found` what its log lost or doubled."""
    token = server.new_tenant_token()
    flags = "--address", server.address, "--token", token, "--budget", 2000
    with Upstream() as upstream, Proxy(server.log.parent, upstream.url, *flags) as proxy:
        chat, admin = Chat(proxy.url), server.client(token)
        chat.start()
        try:
            yield
        finally:
            chat.stopping.set()
            chat.join()
        if chat.error:
            raise chat.error
        recorded = proxy.requests("managed")
        eventually(lambda: chat.say() or proxy.requests("managed") > recorded)
    entries = [entry for session in admin.find_sessions() for entry in admin.transcript(session)]
    asked = [message["content"] for message in chat.history[::2]]
    _compare(found, asked, [entry.text for entry in entries if entry.role == "user" and not entry.rewound])
    found.update(proxied=len(asked), altered=len(upstream.faults))


def summarise(instructions, text):
    """Stands in for a model under `--summariser python:swarm:summarise`, so that the background jobs run."""
    return "The agents wrote to their ledgers."


class Swarm:
    def __init__(self, server, *replicas, seed=0):
        self.token = server.new_tenant_token()
        self.admin, addresses = server.client(self.token), [each.address for each in (server, *replicas)]
        self.tasks = [self.admin.create_task(f"Keep ledger {n} right", constraints=["Lose nothing"]) for n in range(4)]
        self.agents = []
        for n in range(AGENTS):
            addresses.append(addresses.pop(0))  # each starts on the first that it lists
            memory = Client(f"ipv4:{','.join(addresses)}", token=self.admin.create_token(f"agent-{n}"))
            self.agents.append(Agent(memory, f"agent-{n}", self.tasks[n % 4].id, seed))

    def __enter__(self):
        for agent in self.agents:
            agent.start()
        return self

    def __exit__(self, *_):
        for agent in self.agents:
            agent.stopping = True
        for agent in self.agents:
            agent.join()
            agent.memory.close()
        self._raise_errors()

    def work(self, writes=1):
        """Waits until every agent has had this many more writes acknowledged."""
        goals = {agent: agent.acknowledged + writes for agent in self.agents}
        eventually(lambda: self._raise_errors() or all(a.acknowledged >= goal for a, goal in goals.items()), 180)

    def check(self):
        """Counts the writes, and those lost, doubled or altered. A refused write may be stored, but only once."""
        found = Counter(lost=0, doubled=0, altered=0)
        events = [event for task in self.tasks for event in task.history()]
        facts = [event.data["value"] for event in events if event.kind == "fact_set"]
        notes = {note.id: note.text for note in self.admin.notes("team", include_ended=True)}
        _compare(found, [text for agent in self.agents for text in agent.facts], facts)
        _compare(found, [text for agent in self.agents for text in agent.notes.values()], notes.values())
        for agent in self.agents:
            log = [entry.message for entry in self.admin.transcript(agent.session) if entry.kind == "message"]
            _compare(found, map(str, agent.messages), map(str, log))
            captured = self.admin.notes("people", subject=agent.name, include_ended=True)
            _compare(found, [message["content"] for message in agent.messages], [note.text for note in captured])
            recorded = [context.id for context in self.admin.find_contexts(session=agent.session)]
            _compare(found, agent.contexts, recorded)
            found["doubled"] += len(set(recorded) - agent.contexts.keys())
            found["altered"] += log != agent.messages
            found["altered"] += sum(notes.get(id, text) != text for id, text in agent.notes.items())
            found["altered"] += sum(_digest(self.admin.replay(id)) != agent.contexts.get(id) for id in recorded)
            found.update(acknowledged=agent.acknowledged, refused=agent.refused)
        found["altered"] += sum(not chain.ok for chain in self.admin.verify_all())
        return dict(found)

    def _raise_errors(self):
        for agent in self.agents:
            if agent.error:
                raise agent.error


def through_kills(server, kills, seed=0):
    chance = random.Random(seed)
    with Swarm(server, seed=seed) as swarm:
        for _ in range(kills):
            swarm.work()
            time.sleep(chance.uniform(0, 0.3))
            server.kill()
            server.start()
        swarm.work()
    return swarm.check()


def through_replica_kills(first, second, kills, seed=0):
    """The agents must get on while a replica is down."""
    with Swarm(first, second, seed=seed) as swarm:
        for n in range(kills):
            victim = (first, second)[n % 2]
            swarm.work()
            victim.kill()
            swarm.work(2)
            victim.start()
    return swarm.check()


def through_database_restarts(server, postgresql, restarts, seed=0):
    with Swarm(server, seed=seed) as swarm:
        for n in range(restarts):
            swarm.work()
            postgresql.stop() if n % 2 else postgresql.crash()
            postgresql.start()
        swarm.work(2)
    return swarm.check()


def harm(found):
    return found["lost"] + found["doubled"] + found["altered"]


def _compare(found, acknowledged, stored):
    counts = Counter(stored)
    found["lost"] += sum(item not in counts for item in acknowledged)
    found["doubled"] += counts.total() - len(counts)


def _digest(context):
    return hashlib.sha256(context.request_json.encode()).digest()
