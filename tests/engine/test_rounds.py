import pytest

import talk
from in_memory import Session
from tercet_server.context import validity
from tercet_server.context.rounds import NO_RESULT, RoundKind, group

every_format = pytest.mark.parametrize("format", talk.FORMATS)


def rounds_of(format, messages):
    turn, _ = Session(format).turn(messages)
    return group(turn.new), turn.format


@every_format
def test_results_follow_the_order_of_their_calls_and_a_missing_one_gets_a_placeholder(format):
    calls = talk.calls(format, ("a", "first", {}), ("b", "second", {}), ("c", "third", {}))
    [round], _ = rounds_of(format, calls + talk.results(format, ("c", "3"), ("a", "1")))
    pairs = [(call.name, result.name, result.text) for call, result in round.calls()]
    assert pairs == [("first", "first", "1"), ("second", "second", NO_RESULT), ("third", "third", "3")]


@every_format
def test_a_result_with_no_call_is_an_aside(format):
    rounds, _ = rounds_of(format, [talk.user("Go."), *talk.results(format, ("lost", "42"))])
    assert [round.kind for round in rounds] == [RoundKind.REQUEST, RoundKind.ASIDE]


@every_format
def test_a_repeated_call_id_is_replaced_on_the_call_and_its_result(format):
    rounds, message_format = rounds_of(format, talk.round(format, 1, "old") + talk.round(format, 1, "new"))
    valid = validity.with_unique_call_ids(rounds, message_format, ())
    (first, _), (call, result) = (pair for round in valid for pair in round.calls())
    assert first.call_id == "call_1" != call.call_id == result.call_id
    assert result.text == "new"
