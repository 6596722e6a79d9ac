"""Each format on its own, with no engine."""

import json

import pytest

import provider
import talk
from tercet import InvalidInput
from tercet_server.formats import format_for, recognise
from tercet_server.formats.base import Slot
from tercet_server.formats.errors import Overflow

pytestmark = pytest.mark.parametrize("name", talk.FORMATS)


def decoded(format, messages):
    return [part for message in messages for part in format.decode(message)]


def test_a_round_decodes_to_the_same_parts_in_every_format(name):
    parts = decoded(format_for(name), talk.round(name, 7, "Shipped.", "track", {"order": 7}, text="Checking."))
    assert [(part.kind, part.role) for part in parts] == [
        ("text", "assistant"),
        ("call", "assistant"),
        ("result", "tool"),
    ]
    assert (parts[1].name, json.loads(parts[1].text), parts[2].text) == ("track", {"order": 7}, "Shipped.")
    assert parts[1].call_id == parts[2].call_id == "call_7"


def test_an_image_is_priced_and_not_read_as_text(name):
    [part] = decoded(format_for(name), [talk.user([talk.image(name, 1000, 1000)])])
    assert (part.text, part.media[0].longest_side) == ("", 1000)
    assert 500 < part.media[0].tokens < 2000


@pytest.mark.parametrize("message", [{"role": "nobody", "content": "x"}, {"role": "user"}, talk.user([{}])], ids=str)
def test_a_message_that_the_provider_would_refuse_is_refused(name, message):
    with pytest.raises(InvalidInput):
        format_for(name).decode(message)


def test_a_whole_reply_gives_its_messages_and_its_usage(name):
    format = format_for(name)
    reply = format.unwrap(provider.reply(name, provider.Say("Hello."), {"messages": []}, 1, 1234))
    assert ([part.text for part in decoded(format, reply.messages)][-1], reply.usage) == ("Hello.", 1234)
    assert not reply.cut_off


def test_cached_tokens_count_towards_the_usage(name):
    assert format_for(name).input_tokens({"input_tokens": 5, "cache_read_input_tokens": 995}) == 1000
    assert format_for(name).input_tokens({"prompt_tokens": 1000, "cache_read_input_tokens": 995}) == 1000


def test_an_overflow_is_told_from_other_errors(name):
    error = "prompt is too long: 210,000 tokens > 200,000 maximum"
    assert format_for(name).overflow(error) == Overflow(limit=200_000, input_tokens=210_000)
    assert format_for(name).overflow("Rate limit reached") is None


def test_a_request_of_tombstones_is_json_that_the_format_can_read(name):
    format = format_for(name)
    slots = [(Slot.SYSTEM, format.tombstone(Slot.SYSTEM))] if format.system_key else []
    request = json.loads(format.build_request({"model": "m"}, slots, format.tombstone(Slot.MESSAGES)))
    assert [part.text for part in decoded(format, request[format.messages_key])] == ["[erased]"]
    assert not slots or format.system_texts(request[format.system_key]) == ["[erased]"]


def test_cache_markers_and_spelt_out_nulls_do_not_make_another_message(name):
    plain = talk.user([{"type": "text", "text": "Hi"}])
    marked = talk.user([{"type": "text", "text": "Hi", "cache_control": {"type": "ephemeral"}}]) | {"name": None}
    assert format_for(name).same_message(plain, marked)
    assert not format_for(name).same_message(plain, talk.user([{"type": "text", "text": "Ho"}]))


def test_a_saved_conversation_is_recognised_by_its_calls(name):
    assert recognise({}, talk.round(name, 1, "Done.")) == name
