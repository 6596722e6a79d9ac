import re

import pytest

import rules
import talk
from tercet import InvalidInput, NotFound

pytestmark = pytest.mark.setups("embedded")
every_format = pytest.mark.parametrize("format", talk.FORMATS)


def use(session, name, **arguments):
    """The model calls a ready-made tool, and sees its result in the next context."""
    call = talk.calls(session.format, (f"use_{len(session.messages())}", name, arguments))
    return session.assemble(call + session.answer(call))


@every_format
def test_the_model_pages_through_a_ref_and_no_page_is_swapped_for_a_ref(memory, format):
    session, huge = memory.session("reader", format=format), talk.prose(6000)
    [cut] = session.assemble([talk.user("Read it."), *talk.round(format, 1, huge)], budget=3000).report.cuts
    read, offset = "", 0
    while offset is not None:
        context = use(session, "tercet_read", ref=cut.source, offset=offset)
        page, _, more = rules.text(context.messages[-1]).partition("\n[")
        read, offset = read + page, int(re.search(r"offset=(\d+)", more)[1]) if more else None
    assert read == huge


def test_a_ref_gives_pages_or_only_the_lines_with_a_phrase(memory):
    session = memory.session("reader")
    [ref] = session.append([talk.user("alpha\nBeta 7\ngamma\nbeta 9")])
    assert session.read(ref, phrase="BETA") == "2: Beta 7\n4: beta 9"
    page = session.read(ref, offset=6, limit=4)
    assert (page, page.next_offset, page.length) == ("Beta", 10, 25)


@every_format
def test_an_images_ref_gives_the_image(memory, format):
    session, picture = memory.session("viewer", format=format), talk.image(format)
    session.assemble(
        [talk.user("Look."), talk.assistant("Where?"), talk.user([picture]), talk.assistant("Ah."), talk.user("On.")],
        budget=3000,
    )
    assert "base64" not in talk.work(session, 30)[-1].request_json
    assert session.read("m3").media == [picture]
    context = use(session, "tercet_read", ref="m3")
    rules.check(format, context.request)
    assert "base64" in str(context.messages[-1])


@pytest.mark.parametrize(
    ("stored", "query"),
    [
        ('path "C:\\temp\\x.txt" is gone', 'C:\\temp\\x.txt"'),
        ("发票已经寄到上海办公室", "上海"),
        ('{"city": "\\u4e0a\\u6d77"}', "上海"),
        ("ÉCOLE Normale", "école normale"),
        ("a (b) [c] *", "(b) [c"),
        ("the red fox of Devon", "Devon fox"),
    ],
)
def test_search_finds_plain_text_of_any_kind(memory, stored, query):
    session = memory.session("searcher")
    [_, ref, *_] = session.append([*talk.round("openai", 1, stored), *talk.round("openai", 2, "the fox")])
    assert session.search(query)[0].ref == ref


def test_the_tools_reach_only_the_sessions_own_log_and_spaces(memory):
    secret = memory.remember("The vault code is 9921", space="private")
    memory.remember("The office code is 1200", space="team")
    other = memory.session("other")
    other.append([talk.user("Another agent's secret 9921")])
    session = memory.session("curious", spaces=["team"])
    session.assemble([talk.user("Find codes.")], budget=4000, query="")
    for name, arguments in [
        ("tercet_read", {"ref": secret}),
        ("tercet_read", {"ref": f"{other.id}:m1"}),
        ("tercet_read", {"ref": 7}),
        ("tercet_search", {"query": "secret", "session_id": other.id}),
        ("tercet_recall", {"query": "vault code", "space": "private"}),
    ]:
        assert "9921" not in session.run_tool(name, arguments).text
    assert "1200" in rules.text(use(session, "tercet_recall", query="office code").messages)
    with pytest.raises(NotFound):
        session.read(f"{other.id}:m1")


def test_answer_leaves_the_callers_own_tools_alone(memory):
    session = memory.session("worker")
    reply = talk.calls("openai", ("a", "fetch", {}), ("b", "tercet_search", {"query": "x1"}))
    assert session.answer(reply) == talk.results("openai", ("b", "Nothing matches."))


def test_static_sections_are_in_the_system_text_and_dynamic_ones_are_appended_as_they_change(memory):
    session = memory.session("worker", format="anthropic")
    first = session.assemble(
        [talk.user("Go.")], budget=4000, sections={"Style": "Be terse."}, dynamic_sections={"Clock": "09:00"}
    )
    assert first.system[0]["text"] == "# Style\nBe terse."
    same = session.assemble(talk.round("anthropic", 1, "ok"), dynamic_sections={"Clock": "09:00"})
    assert rules.text(same.messages).count("Clock") == 1
    later = session.assemble(
        talk.round("anthropic", 2, "ok"), dynamic_sections={"Clock": "09:05"}, instructions="Answer in JSON."
    )
    assert later.messages[: len(same.messages)] == same.messages
    assert "09:05" in rules.text(later.messages[-2])
    assert "Answer in JSON." in rules.text(later.messages[-1])
    rewritten = rules.text(session.assemble(sections={"Style": "Be kind."}).request)
    assert [text for text in ("Be terse.", "Be kind.", "09:00", "09:05", "in JSON") if text in rewritten] == [
        "Be kind.",
        "09:05",
    ]


DEFERRED = [talk.tool("fetch"), talk.tool("export", talk.prose(600), defer_loading=True)]


@pytest.mark.parametrize("format", ["openai", "responses"])
def test_a_deferred_tool_is_a_name_until_the_model_loads_it(memory, format):
    session = memory.session("worker", format=format)
    before = session.assemble([talk.user("Export it.")], model="gpt-4o", tools=DEFERRED)
    assert "export" in rules.text(before.tools)
    assert before.tokens < 300
    after = use(session, "tercet_load_tools", names=["export"])
    assert talk.prose(600) in rules.text(after.tools)
    assert "tercet_load_tools" not in rules.text(after.tools)


def test_odd_names_of_tools_to_load_do_not_stop_the_session(memory):
    session = memory.session("worker")
    session.assemble([talk.user("Export it.")], model="gpt-4o", tools=DEFERRED)
    assert session.run_tool("tercet_load_tools", {"names": "export"}).failed
    assert talk.prose(600) in rules.text(use(session, "tercet_load_tools", names=["x\ud83d", "export"]).tools)


def test_a_complete_call_is_answered_though_the_next_was_cut_off(memory):
    def call(id, status, arguments):
        return {
            "type": "function_call",
            "call_id": id,
            "name": "tercet_search",
            "arguments": arguments,
            "status": status,
        }

    output = [call("whole", "completed", '{"query": "door"}'), call("cut", "incomplete", '{"que')]
    reply = {"object": "response", "incomplete_details": {"reason": "max_output_tokens"}, "output": output}
    assert [result["call_id"] for result in memory.session("worker", format="responses").answer(reply)] == ["whole"]


def test_anthropics_own_search_loads_a_deferred_tool_without_a_rewrite(memory):
    session = memory.session("worker", format="anthropic")
    before = session.assemble([talk.user("Export it.")], budget=9000, tools=DEFERRED)
    assert [tool["name"] for tool in before.tools] == ["export", "fetch", "tool_search_tool_bm25"]
    after = session.assemble(talk.round("anthropic", 1, [{"type": "tool_reference", "tool_name": "export"}]))
    assert (after.report.rewrite, after.tools) == ("", before.tools)
    assert after.tokens > before.tokens + 1200


def test_responses_own_search_is_used_where_the_model_has_it(memory):
    context = memory.session("worker", format="responses").assemble([talk.user("Go.")], model="gpt-5.6", tools=DEFERRED)
    assert context.tools[0]["defer_loading"]
    assert context.tools[-1] == {"type": "tool_search"}


@pytest.mark.parametrize(
    "tools", [[talk.tool("a"), talk.tool("a")], [{}], ["fetch"], [{"type": "function", "function": {}}]]
)
def test_bad_tools_are_refused(memory, tools):
    with pytest.raises(InvalidInput, match="tool"):
        memory.session("worker").assemble([talk.user("Go.")], budget=999, tools=tools)


def test_a_note_that_changes_by_one_word_is_replaced_in_the_very_next_context(memory):
    text = "The nightly export of all customer invoices runs on the {} server after the backup has finished"
    memory.remember(text.format("old"), space="team", key="export")
    session = memory.session("worker", spaces=["team"])
    assert "old server" in session.assemble([talk.user("Go.")], budget=4000, query="nightly export").request_json
    newer = memory.remember(text.format("new"), space="team", key="export")
    assert session.assemble(query="nightly export").report.notes == [newer]
