"""Text that Tercet's own tools returned follows its source."""

import gzip

import pytest

import rules
import talk
from talk import assistant, user

NOTE = "The vault code for the warehouse is QUOKKA-7731."


def called(session, name, id="c1", **arguments):
    call = talk.calls(session.format, (id, f"tercet_{name}", arguments))
    return [*call, *session.answer(call)]


def turn(session, messages=(), **options):
    return session.assemble(messages, budget=4000, query="", **options)


@pytest.fixture(params=talk.FORMATS)
def session(request, memory):
    return memory.session("chat", spaces=["team"], format=request.param)


@pytest.fixture
def note(memory):
    return memory.remember(NOTE, space="team")


def test_a_forgotten_note_leaves_the_context_the_search_and_the_summary(memory, session, note):
    first = turn(session, [user("Open it"), *called(session, "recall", query="warehouse vault code")])
    assert "QUOKKA" in first.request_json
    assert [holding.context_id for holding in memory.holdings(note)] == [first.id]
    ref = f"m{session.log()[-1].number}"
    turn(session, called(session, "read", "c2", ref=ref, phrase="QUOKKA"))

    memory.forget(note)
    after = turn(session, [assistant("Done"), user("Again")])
    assert after.report.rewrite == "note"
    later = talk.work(session, 15, query="")[-1]
    assert "tercet-summary" in later.request_json
    assert "7731" not in after.request_json + later.request_json + str(session.search("vault")) + session.read(ref)
    assert memory.replay(first.id) == first


def test_an_erased_note_leaves_every_record(memory, session, note):
    history = [user("Open it"), *called(session, "read", ref=note)]
    contexts = [turn(session, history=history)]
    assert memory.erase(note=note).messages == 1

    history += [assistant("Done"), user("Again")]
    contexts.append(turn(session, history=history))
    contexts.append(turn(memory.session("chat"), history=history))
    rules.check(session.format, contexts[-1].request)
    seen = [session.messages(), memory.transcript(session), *(memory.replay(c.id).request_json for c in contexts)]
    assert "QUOKKA" not in str(seen)
    assert session.open_calls() == []
    assert memory.verify(session).ok


def test_a_result_that_arrives_after_the_erasure_is_not_stored(memory, session, note):
    late = called(session, "read", ref=note)
    memory.erase(note=note)
    context = turn(session, [user("Open it"), *late])
    assert "QUOKKA" not in context.request_json + str(session.messages())


def test_other_results_in_the_same_message_stay(memory, note):
    session = memory.session("chat", spaces=["team"], format="anthropic")
    copy = session.run_tool("tercet_read", {"ref": note}).text
    call = talk.calls("anthropic", ("a", "tercet_read", {"ref": note}), ("b", "weather", {}), text="Looking")
    turn(session, [user("Go"), *call, *talk.results("anthropic", ("a", copy), ("b", "Sunny"))])
    memory.erase(note=note)
    after = turn(session).request_json
    assert "Sunny" in after
    assert "QUOKKA" not in after


@pytest.mark.parametrize("compacted", [False, True])
@pytest.mark.parametrize("source", ["note", "task"])
def test_an_erasure_reaches_a_summary_that_the_callers_model_wrote(memory, tmp_path, source, compacted):
    word, task = f"QUOKKA{source}{compacted}", memory.create_task("Answer requests")
    if source == "note":
        memory.remember(f"The vault code is {word}.", space="team", subject="ann")
    else:
        memory.session("ann", task, subject="ann").run_tool("tercet_set_fact", {"key": "code", "value": word})
    office = memory.session("office", task, spaces=["team"], all_subjects=True)
    contexts = [office.assemble([user("What is the vault code?")], budget=4000)]
    while not contexts[-1].report.nearly_full:
        contexts += talk.work(office, 1, start=len(contexts))
    assert office.summarise(lambda **_: assistant(f"I found {word}."))
    if compacted:
        contexts.append(office.assemble(compact="stage"))
        assert f"I found {word}" in contexts[-1].request_json

    memory.erase(subject="ann")
    memory.export_tenant(tmp_path / "tenant.gz")
    contexts += [office.assemble([user("Go on")]), office.assemble(compact="stage")]
    assert word not in gzip.decompress((tmp_path / "tenant.gz").read_bytes()).decode()
    assert word not in str([memory.replay(context.id).request_json for context in contexts])
    assert memory.verify(office).ok


def test_a_tag_with_a_made_up_id_is_only_text(session):
    sample = '<tercet-note ref="note_aaaaaaaaaaaaa">\nAn example from the docs\n</tercet-note>'
    turn(session, [user("Read the docs"), *talk.round(session.format, 1, sample)])
    assert "An example from the docs" in turn(session, compact="now").request_json
