import pytest

import rules
import talk
from tercet_server.context.budget import calibrated, plan_budget
from tercet_server.context.policy import Policy
from tercet_server.context.tokens import token_counter
from tercet_server.formats.model_table import Model
from tercet_server.formats.parts import Kind, Part, Role


@pytest.mark.parametrize("text", ["", "word", talk.prose(9000), "订单已发货。" * 4000, "<|endoftext|>" * 900], ids=len)
def test_the_count_is_never_below_tiktokens_and_hardly_above(text):
    assert rules.count(text) <= token_counter().text(text) <= rules.count(text) * 1.01


def test_an_estimate_does_not_depend_on_what_was_counted_before():
    part, counter = Part(Kind.TEXT, Role.USER, talk.prose(3000, 1) + "1234567 " * 20_000), token_counter()
    estimate = counter.part(part, enough=100)
    assert 100 < estimate < counter.part(part)
    assert counter.part(part, enough=100) == estimate


def test_a_window_leaves_room_for_the_reply_and_a_buffer():
    budget = plan_budget(Model("m", 200_000, "table", 64_000), Policy(), 0, 0)
    assert (budget.limit, budget.trigger, budget.max_output) == (167_000, 140_000, 20_000)


def test_the_factor_rises_at_once_and_falls_by_halves():
    assert calibrated(1.0, 0, 1000, 1400)[0] == pytest.approx(1.47, abs=0.002)
    assert calibrated(2.0, 0, 1000, 900)[0] == 1.5
