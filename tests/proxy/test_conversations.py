"""Which session a request belongs to."""

import copy
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import talk
from provider import Say
from servers import Proxy

every_format = pytest.mark.parametrize("format", talk.FORMATS)
with_and_without_id = pytest.mark.parametrize("headers", [{}, {"X-Session-Id": "one"}], ids=["no id", "id"])


def session_of(agent):
    return agent.response_headers["x-tercet-session"]


def extends(after, before):
    return after.messages[: len(before.messages)] == before.messages


def worked(agent, upstream, steps=3):
    upstream.script = lambda _: Say("Next.", [("fetch", {"page": len(upstream.received)})])
    for step in range(steps):
        agent.say(*([] if agent.history else ["Go"]), result=lambda _: f"Page {step}")  # noqa: B023
    return agent


@every_format
@with_and_without_id
def test_side_requests_leave_the_conversation_as_it_was(agent, upstream, format, headers):
    main = worked(agent(format, headers=headers), upstream)
    session, side = session_of(main), agent(format, headers=headers)
    question = talk.user("What would the user type next?")
    for tools, system, history in (
        (main.tools, main.system, lambda: [*main.history, question]),
        (main.tools, main.system, lambda: [*main.history[:sent], question]),  # noqa: B023
        ([], "Write a title.", lambda: [*main.history, question]),
        ([], "Write a title.", lambda: [talk.user("A title for: Go")]),
        (main.tools, main.system, lambda: [talk.user("A subagent's job")]),
        (main.tools, main.system, lambda: [main.history[0], question]),
    ):
        sent = len(main.history)
        main.say()
        before, side.tools, side.system = upstream.received[-1], tools, system
        side.ask(history())
        main.say()
        assert session_of(main) == session
        assert extends(upstream.received[-1], before)
        assert "type next" not in upstream.received[-1].text


@every_format
def test_a_side_request_while_the_model_is_using_a_hidden_tool(agent, upstream, format):
    main = worked(agent(format, headers={"X-Session-Id": "one"}), upstream)
    asked, answered = threading.Event(), threading.Event()

    def script(received):
        if "On the side" in received.text or asked.is_set():
            return Say("Done.")
        asked.set()
        assert answered.wait(30)
        return Say("", [("tercet_search", {"query": "Page"})])

    upstream.script = script
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(main.say)
        assert asked.wait(30)
        agent(format, headers=main.headers).ask([*main.history, talk.user("On the side")])
        answered.set()
        waiting.result()
    main.say("And then?")
    first, _, second, third = upstream.received[-4:]
    assert (extends(second, first), extends(third, second), "On the side" in third.text) == (True, True, False)


@every_format
@with_and_without_id
def test_a_clients_own_edit_and_compaction_are_followed(agent, upstream, format, headers):
    main = worked(agent(format, headers=headers), upstream)
    main.history = json.loads(json.dumps(main.history).replace("Page 0", "[cleared]"))
    main.say()
    assert ("[cleared]" in upstream.received[-1].text, "Page 0" in upstream.received[-1].text) == (True, False)
    main.say()
    assert extends(*upstream.received[-1:-3:-1])

    main.history = [talk.user("This session is being continued. Summary: three pages.")]
    worked(main, upstream)
    assert len(upstream.received[-1].messages) <= len(main.history)
    assert extends(*upstream.received[-1:-3:-1])


def test_a_system_prompt_that_changes_or_goes_is_followed(agent, upstream):
    main = worked(agent(), upstream)
    session, main.system = session_of(main), "It is now 14:05."
    main.say()
    assert (session_of(main), upstream.received[-1].messages[0]) == (session, talk.system("It is now 14:05."))
    main.ask(messages=main.history)
    assert upstream.received[-1].messages[0] == talk.user("Go")


def test_an_edit_of_a_calls_arguments_is_followed(agent, upstream):
    main = worked(agent(), upstream)
    main.history[1]["tool_calls"][0]["function"]["arguments"] = '{"page": "[removed]"}'
    main.say()
    assert "[removed]" in upstream.received[-1].text


def test_what_clients_change_without_meaning_to_is_no_edit(agent, upstream):
    main = worked(agent("anthropic"), upstream)
    session, before = session_of(main), upstream.received[-1]
    main.history = copy.deepcopy(main.history)
    main.history[0]["content"] = [{"type": "text", "text": "Go", "cache_control": {"type": "ephemeral"}}]
    main.history[-2]["content"][-1]["input"] |= {"a_default": False}
    for message in main.history[1::2]:
        message["content"] = [block for block in message["content"] if block["type"] != "thinking"]
    main.say()
    assert (session_of(main), extends(upstream.received[-1], before)) == (session, True)


@every_format
def test_a_history_that_ignores_the_models_replies_keeps_its_prefix(agent, upstream, format):
    replayer, history = agent(format), [talk.user("Go")]
    for n in range(4):
        replayer.ask(history)
        history += talk.round(format, n, "ok", text="Next.")
    assert all(map(extends, upstream.received[1:], upstream.received, strict=False))
    assert "Fine." not in upstream.received[-1].text


def test_two_credentials_or_end_users_never_share_a_session(agent, upstream):
    main = worked(agent(headers={"X-Session-Id": "one"}), upstream)
    other = agent(headers=main.headers, key="sk-another")
    other.ask(main.history)
    sessions = {session_of(main), session_of(other)}
    main.ask(user="ann")
    assert len(sessions | {session_of(main)}) == 3


@pytest.mark.parametrize("opening", [[], [talk.user("An example"), talk.assistant("Its answer")]], ids=["", "examples"])
def test_people_who_open_alike_never_share_a_session(agent, upstream, opening):
    ann, bob = agent(), agent()
    for person in (ann, bob):
        person.history = list(opening)
    ann.say(*(["My card is 4242"] if opening else ["Hi"]))
    bob.say("Hi")
    assert session_of(ann) != session_of(bob)
    ann.say("My card is 4242")
    answers = iter([Say("", [("tercet_search", {"query": "card"})]), Say("Nothing.")])
    upstream.script = lambda _: next(answers)
    bob.say("What do you know?")
    assert session_of(ann) != session_of(bob)
    assert "4242" not in upstream.received[-1].text


def test_many_conversations_at_once(agent, upstream):
    def converse(n):
        person = agent()
        person.say("Hi")
        return {(person.say(f"I am person {n}.") and session_of(person)) for _ in range(4)}

    with ThreadPoolExecutor(8) as pool:
        sessions = list(pool.map(converse, range(8)))
    assert sorted(map(len, sessions)) == [1] * len(set.union(*sessions))
    assert all(len(set(request.text.split("I am ")[1:-1])) <= 1 for request in upstream.received)


def test_an_erased_session_starts_again(agent, upstream, operator):
    main = worked(agent(), upstream)
    erased = session_of(main)
    operator.erase(session=erased)
    main.say()
    assert session_of(main) != erased


def test_conversations_outlast_a_restart_and_a_server_that_stops(agent, upstream, tmp_path):
    first = Proxy(tmp_path / "first", upstream.url, data=tmp_path / "data")
    second = Proxy(tmp_path / "second", upstream.url, data=tmp_path / "data")
    with first:
        agents, sent = [agent(format, url=first.url) for format in talk.FORMATS], []
        for each in agents:
            answers = iter([Say("Looking.", [("tercet_search", {"query": "Go"})]), Say("Done.")])
            upstream.script = lambda _: next(answers)  # noqa: B023
            each.say("Go")
            each.history.append(talk.user("Go on"))
            sent.append((session_of(worked(each, upstream)), upstream.received[-1]))
        second.start()  # It uses the first one's server, and takes over the folder when that stops.
    try:
        for each, (session, before) in zip(agents, sent, strict=True):
            each.sdk.base_url = str(each.sdk.base_url).replace(first.url, second.url)
            each.say()
            assert (session_of(each), extends(upstream.received[-1], before)) == (session, True)
    finally:
        second.stop()
