"""A rewind goes on from an earlier context where it can, so that the provider's cache and the reasoning stay valid."""

import pytest

import rules
import talk
from provider import Say, reply


@pytest.mark.parametrize("format", talk.FORMATS)
def test_a_dropped_reply_is_no_rewrite(memory, format):
    session = memory.session("s", format=format)
    [first] = session.append([talk.user("Go")])
    before = session.assemble(budget=4000)
    session.append([talk.assistant("A reply that the caller does not keep")])
    session.rewind(first)
    after = session.assemble(talk.round(format, 1, "ok"))
    assert (after.report.rewrite, after.messages[:1]) == ("", before.messages)
    assert "does not keep" not in after.request_json


def test_a_withdrawn_turn_leaves_the_earlier_thinking_in_place(memory):
    session = memory.session("s", format="anthropic")
    context = session.assemble([talk.user("Go")], budget=4000)
    for n in range(3):
        answer = reply("anthropic", Say("", [("fetch", {"page": n})]), context.request, n)
        _, kept = session.append([answer, *talk.results("anthropic", (f"call_{n}_0", "ok"))])
        context = session.assemble()
    session.assemble([talk.assistant("Done."), talk.user("A question on the side")])
    session.rewind(kept)
    after = session.assemble([talk.assistant("Done."), talk.user("Next")])
    rules.check("anthropic", after.request, bound=True)
    assert after.messages[:-2] == context.messages
    assert after.request_json.count('"signature"') == 3
    assert (after.report.rewrite, after.report.reused_tokens >= context.tokens) == ("rewind", True)
    assert memory.replay(after.id).request_json == after.request_json
    assert memory.verify(session).ok
