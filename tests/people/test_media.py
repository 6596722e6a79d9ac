"""A message's media are read only to be shown, and go with it when it is erased."""

import base64
import io
import random

import pytest
from PIL import Image

import rules
import talk
from tercet_server.storage import compression


def screenshot(seed):
    png = io.BytesIO()
    Image.frombytes("RGB", (200, 100), random.Random(seed).randbytes(60_000)).save(png, "PNG")
    return base64.b64encode(png.getvalue()).decode()


def browsing(format, n):
    block = {"type": "image", "data": screenshot(n), "mimeType": "image/png"}
    return talk.round(format, n, [{"type": "text", "text": f"The page shows order ORD-{7000 + n}."}, block])


def damage_whole_texts(server, session, before):
    """From now on, reading the media of an earlier message fails."""
    whole = "SELECT text_id FROM entries WHERE session_id = :id AND without_media IS NOT NULL AND number < :before"
    damaged = f"UPDATE texts SET body = NULL WHERE id IN ({whole}) RETURNING id"
    return len(server.rows(damaged, id=session.id, before=before))


@pytest.mark.parametrize("format", talk.FORMATS)
def test_only_what_shows_an_image_reads_it(server, memory, tmp_path, format):
    session = memory.session("s", format=format, subject="ann")
    session.assemble([talk.user("Find my orders")], budget=3000)
    refs = [session.append(browsing(format, n))[-1] for n in range(30)]
    context = session.assemble()
    rules.check(format, context.request)
    assert screenshot(29) in context.request_json
    assert screenshot(0) in str(session.read(refs[0]).media)
    assert screenshot(0) in str(session.messages())

    context = session.assemble(browsing(format, 30), compact="stage")
    assert damage_whole_texts(server, session, int(refs[20][1:])) == 20
    assert session.search("ORD-7003")[0].ref.startswith(refs[3])
    assert memory.search("ORD-7003")[0].ref.startswith(refs[3])
    assert session.open_calls() == []
    memory.export_subject(tmp_path / "ann.txt", "ann")
    assert "ORD-7003" in (tmp_path / "ann.txt").read_text()
    assert screenshot(31) in session.assemble(browsing(format, 31), compact="now").request_json


@pytest.mark.parametrize("format", talk.FORMATS)
def test_no_placeholder_is_ever_shown(memory, format):
    session = memory.session("s", format=format)
    session.assemble([talk.user("Find my orders")], budget=2500)
    contexts = [session.assemble(browsing(format, n)) for n in range(40)]
    contexts.append(session.assemble(budget=50_000, compact="now"))
    for other in talk.FORMATS:
        contexts.append(session.fork(other, format=other).assemble(budget=2500))
        assert screenshot(39) in contexts[-1].request_json
    assert not any("A" * 60 in context.request_json for context in contexts)


def test_base64_that_is_also_a_text_stays_in_the_text(memory):
    session, data = memory.session("s"), screenshot(1)
    image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}}
    session.append([talk.user([{"type": "text", "text": data}, image])])
    assert [hit.ref for hit in session.search(data[20_000:20_040])] == ["m1.1"]


def test_erasing_a_message_takes_its_text_without_media_from_a_fork_too(server, memory):
    session = memory.session("s")
    session.assemble([talk.user("Find my orders"), *browsing("openai", 1)], budget=3000)
    fork = session.fork("fork")
    memory.erase(session=session, message="m3")
    stored = server.rows("SELECT body FROM texts WHERE owner = :id AND body IS NOT NULL", id=session.id)
    assert not any(b"ORD-7001" in compression.unpack(body) for (body,) in stored)
    for each in (session, fork):
        assert "7001" not in str(each.search("ORD-7001"))
        assert "[erased]" in each.assemble(budget=3000).request_json
        assert memory.verify(each).ok
