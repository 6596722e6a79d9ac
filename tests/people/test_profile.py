"""The tools with which a model keeps a person's profile."""

import re

from talk import user, work

PROFILE_TOOLS = {"tercet_remember", "tercet_correct", "tercet_forget"}


def ref_in(result):
    assert not result.failed, result.text
    return re.search(r"note_\w+", result.text)[0]


def test_a_model_remembers_corrects_and_forgets(memory):
    ann = memory.session("ann", subject="ann", capture="people")
    ann.run_tool("tercet_remember", {"text": "Lives in Leeds", "key": "city"})
    moved = ref_in(ann.run_tool("tercet_remember", {"text": "Lives in Bristl", "key": "city"}))
    fixed = ref_in(ann.run_tool("tercet_correct", {"ref": moved, "text": "Lives in Bristol"}))
    [note] = memory.notes("people")
    assert (note.id, note.text, note.subject, note.pinned) == (fixed, "Lives in Bristol", "ann", True)
    assert ann.run_tool("tercet_forget", {"ref": fixed}).text == "Forgotten."
    assert memory.notes("people") == []


def test_the_tools_reach_only_the_sessions_own_subject(memory):
    hers, shared = (memory.remember("A note", space="people", subject=subject) for subject in ("ann", None))
    elsewhere = memory.remember("A note", space="staff", subject="bob")
    for bob in (
        memory.session("bob", subject="bob", capture="people"),
        memory.session("office", subject="bob", capture="people", all_subjects=True),
    ):
        for ref in (hers, shared, elsewhere):
            assert bob.run_tool("tercet_forget", {"ref": ref}).failed
            assert bob.run_tool("tercet_correct", {"ref": ref, "text": "Changed"}).failed
    assert [note.text for note in memory.notes("people")] == ["A note", "A note"]


def test_only_a_session_with_a_subject_has_the_tools(memory):
    def offered(name, **options):
        return PROFILE_TOOLS & {tool["name"] for tool in memory.session(name, **options).tools()}

    assert offered("a", subject="ann", spaces=["people"]) == PROFILE_TOOLS
    assert offered("b", capture="team") == offered("c", subject="ann") == set()


def test_a_fact_is_short_and_holds_no_secret(memory):
    ann = memory.session("ann", subject="ann", capture="people")
    assert ann.run_tool("tercet_remember", {"text": "word " * 200}).failed
    note = memory.note(ref_in(ann.run_tool("tercet_remember", {"text": "Her password is hunter22"})))
    assert note.text == "Her password is [masked]"


def test_a_model_opens_and_forgets_a_past_message_by_its_ref(memory):
    first = memory.session("first", subject="ann", capture="people")
    ref = f"{first.id}:{first.append([user('My card is 4111 1111 1111 1111')])[0]}"
    ann, bob = (memory.session(name, subject=name, capture="people") for name in ("ann", "bob"))
    assert ann.read(ref) == "My card is [masked card ending 1111]"
    assert all(bob.run_tool(f"tercet_{name}", {"ref": ref}).failed for name in ("read", "forget"))
    assert ann.run_tool("tercet_forget", {"ref": ref}).text == "Forgotten."
    assert ann.run_tool("tercet_read", {"ref": ref}).failed


def test_the_profile_is_in_each_of_the_persons_contexts(memory):
    first, second, other = (
        memory.session(name, subject=name[:3], capture="people") for name in ("ann1", "ann2", "bob")
    )
    second.assemble([user("Hello")], budget=2000)
    first.run_tool("tercet_remember", {"text": "Uses a wheelchair"})
    assert all("Uses a wheelchair" in context.request_json for context in work(second, 12))
    assert "wheelchair" not in other.assemble([user("Who uses a mobility aid?")], budget=2000).request_json
