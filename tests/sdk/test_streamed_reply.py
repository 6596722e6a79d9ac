"""Putting a stream's events together, with no server."""

import copy

import pytest

import provider
import talk
from provider import Say
from tercet.streamed_reply import StreamedReply

SAY = Say("Let me look that up.", [("fetch", {"page": 1, "note": "café"}), ("ping", {})])


def collected(format, events):
    reply = StreamedReply.of(format)
    for event in events:
        reply.add(event)
    return reply


def chunk(finish_reason=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}


@pytest.mark.parametrize("format", talk.FORMATS)
def test_the_events_add_up_to_the_unstreamed_reply_and_stay_unchanged(format):
    whole = provider.reply(format, SAY, {"model": "m", "messages": []}, 1, 500)
    events = provider.events(format, whole)
    before = copy.deepcopy(events)
    assert collected(format, events).whole() == whole
    assert events == before


@pytest.mark.parametrize("format", talk.FORMATS)
def test_a_stream_that_breaks_anywhere_leaves_only_text(format):
    events = provider.events(format, provider.reply(format, SAY, {"messages": []}, 1))
    broken = [collected(format, events[:end]) for end in range(len(events) - 1)]
    assert not any(reply.finished for reply in broken)
    assert (broken[0].whole(), broken[-1].whole()) == (None, talk.assistant(SAY.text))
    assert all(SAY.text.startswith(reply.whole()["content"]) for reply in broken if reply.whole())


def test_parallel_calls_that_share_an_index_stay_apart():
    calls = [{"id": id, "type": "function", "function": {"name": "f", "arguments": "{}"}} for id in "ab"]
    events = [chunk(role="assistant", tool_calls=[call | {"index": 0}]) for call in calls]
    message = collected("openai", [*events, chunk("tool_calls")]).whole()["choices"][0]["message"]
    assert message == {"role": "assistant", "content": None, "tool_calls": calls}


@pytest.mark.parametrize(
    ("format", "event"),
    [
        ("openai", {"error": {"message": "Too long"}}),
        ("anthropic", {"type": "error", "error": {"message": "Too long"}}),
        ("responses", {"type": "error", "message": "Too long"}),
        ("responses", {"type": "response.failed", "response": {"error": {"message": "Too long"}}}),
    ],
)
def test_an_error_inside_a_stream_is_kept(format, event):
    reply = collected(format, [event])
    assert "Too long" in str(reply.error)
    assert not reply.finished
