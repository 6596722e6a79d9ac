"""`session.call` with the providers' own SDKs, streaming from a local server."""

import asyncio
import json

import pytest

import rules
import talk
from provider import Provider, Say, creator, events, reply
from tercet import StreamBroken

MODELS = {"openai": "gpt-4o", "responses": "gpt-5.6", "anthropic": "claude-opus-5-5"}
GO = [talk.user("Audit the ledger.")]
FETCH = Say("Let me look that up.", [("fetch", {"page": 1, "note": "café"})])
pytestmark = pytest.mark.parametrize("format", talk.FORMATS)


def test_events_come_before_the_reply_is_stored_as_if_it_had_come_whole(memory, format):
    streamed, plain = memory.session("streamed", format=format), memory.session("plain", format=format)
    stored_so_far = []
    with Provider(lambda *_: FETCH) as provider:
        watch = lambda _: stored_so_far.append(len(streamed.messages()))  # noqa: E731
        done = streamed.call(creator(format, provider), GO, model=MODELS[format], on_event=watch)
    with Provider(lambda *_: FETCH) as provider:
        plain.call(creator(format, provider), GO, model=MODELS[format])
    assert stored_so_far == [1] * len(events(format, done.reply))
    assert streamed.messages() == plain.messages()


def test_an_async_stream_recovers_from_an_overflow_and_calibrates(memory, format):
    async def work(provider):
        seen = []

        async def on_event(event):
            seen.append(event)

        async with memory.asynchronous() as client:
            session = await client.session("worker", format=format)
            rounds = [message for n in range(100, 125) for message in talk.round(format, n, talk.prose(300, n))]
            create = creator(format, provider, asynchronous=True)
            done = await session.call(create, [*GO, *rounds], model=MODELS[format], budget=16_000, on_event=on_event)
            await create.__self__._client.close()
            return done, seen, await session.assemble([talk.user("Thanks.")])

    with Provider(lambda *_: Say("Done."), window=9000, factor=2.2) as provider:
        done, seen, later = asyncio.run(work(provider))
    assert len(seen) == len(events(format, done.reply))
    assert done.context.report.rewrite == "compaction"
    assert "Done." in rules.text(later.messages)
    assert later.report.factor > 2


def test_a_cut_off_stream_is_resumed_and_never_shown_twice(memory, format):
    session = memory.session("writer", format=format)
    with Provider(lambda _, n: Say(f"Piece {n}.", cut_off=n < 1)) as provider:
        done = session.call(creator(format, provider), GO, model=MODELS[format], max_output=500, on_event=id)
    assert "Piece 0." in rules.text(provider.requests[1])
    assert (done.context.report.max_output, len(done.earlier)) == (2000, 1)


@pytest.mark.parametrize("breaks_after", [1, -5])
def test_a_broken_stream_leaves_a_valid_log(memory, format, breaks_after):
    session = memory.session("worker", format=format)
    with Provider(lambda _, n: FETCH if n else Say(FETCH.text, FETCH.calls, breaks_after=breaks_after)) as provider:
        create = creator(format, provider)
        with pytest.raises(StreamBroken):
            session.call(create, GO, model=MODELS[format], on_event=id)
        assert session.messages() == GO + [talk.assistant(FETCH.text)] * (breaks_after < 0)
        session.call(create, on_event=id)
    assert provider.faults == []
    assert [call.name for call in session.open_calls()] == ["fetch"]


def test_a_caller_that_stops_reading_keeps_what_it_saw(memory, format):
    def stop(event):
        if "e loo" in event.to_json():
            raise KeyboardInterrupt

    session = memory.session("worker", format=format)
    with Provider(lambda *_: FETCH) as provider, pytest.raises(KeyboardInterrupt):
        session.call(creator(format, provider), GO, model=MODELS[format], on_event=stop)
    assert session.messages()[-1] == talk.assistant("Let me loo")


def test_an_overflow_inside_a_stream_is_recovered_from(memory, format):
    def create(**request):
        if rules.tokens(request) > 4096:
            yield {"type": "error", "error": {"code": "context_length_exceeded"}}
        else:
            yield from json.loads(json.dumps(events(format, reply(format, Say("Done."), {"messages": []}, 1))))

    session = memory.session("worker", format=format)
    talk.work(session, 16, budget=20_000)
    assert session.call(create).context.report.window_source == "provider"
    assert "Done." in rules.text(session.messages()[-1])
