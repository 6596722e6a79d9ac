"""The console with a model that writes the summary, and with Chroma down."""

import itertools
import re

import pytest

import provider
import talk
from dependencies import Chroma
from provider import Say
from servers import Server, eventually
from web import element, links, signed_in, text


@pytest.mark.parametrize("format", talk.FORMATS)
def test_a_models_summary_is_shown_as_text_and_named_as_a_models(memory, visit, token, format):
    account = "1. Checked <b>the orders</b> on an m5.large machine."
    session = memory.session("s", format=format)
    session.assemble([talk.user("Check the orders.")], budget=6000)
    numbers = itertools.count()

    def model(**request):
        return provider.reply(format, Say(account), request, next(numbers), 10)

    calls = (session.call(model, talk.round(format, n, talk.prose(400, n)), summarise=True) for n in range(40))
    context = next(call.context for call in calls if call.context.report.rewrite == "compaction")
    web = visit(token)
    summary = element(web.get(f"/contexts/{context.id}").text, "article", "zone-summary")
    assert f"Part of it was written by a model ({context.report.summariser})." in text(summary)
    assert account in text(summary)
    assert "<b>" not in summary
    refs = dict(links(element(summary, "pre")))
    assert re.search(r"Account up to (m\d+)", text(summary))[1] in refs
    assert {web.get(url).status_code for url in refs.values()} == {200}


def test_pages_open_and_notes_are_found_by_keywords_while_chroma_is_down(tmp_path, postgresql):
    with (
        Chroma(tmp_path) as chroma,
        Server(tmp_path, "--database", postgresql.new_database(), "--chroma", chroma.url) as server,
        signed_in(server, server.token_file.read_text()) as web,
    ):
        memory = server.operator()
        memory.remember_many([f"Invoice {n}" for n in range(300)], space="team")  # enough for Chroma to be used
        note = memory.remember("The zeppelin leaves at dawn", space="team")
        session = memory.session("s", spaces=["team"], subject="ann")
        assert "keywords only" not in web.get("/search?q=zeppelin").text
        chroma.stop()
        eventually(lambda: "keywords only" in web.get("/search?q=zeppelin").text)
        context = session.assemble([talk.user("When does the zeppelin leave?")], budget=1000)
        for path in ("/search?q=zeppelin", "/knowledge?space=team&query=zeppelin"):
            page = web.get(path).text
            assert ("keywords only" in page, note in page) == (True, True), path
        for path in ("/overview", "/knowledge", "/person?subject=ann", f"/notes/{note}", f"/contexts/{context.id}"):
            assert web.get(path).status_code == 200, path
