from datetime import UTC, datetime

import pytest

from tercet_server.knowledge.dates import period_in

NOW = datetime(2030, 6, 12, 15, tzinfo=UTC)  # a Wednesday


@pytest.mark.parametrize(
    ("text", "since", "until"),
    [
        ("What did I order last March?", "2030-03-01", "2030-04-01"),
        ("and in September", "2029-09-01", "2029-10-01"),
        ("in May", "2030-05-01", "2030-06-01"),
        ("on 3rd May 2023", "2023-05-03", "2023-05-04"),
        ("May 3, 2023", "2023-05-03", "2023-05-04"),
        ("on 2024-03-05", "2024-03-05", "2024-03-06"),
        ("What did we decide in 2022?", "2022-01-01", "2023-01-01"),
        ("between January and March 2024", "2024-01-01", "2024-04-01"),
        ("May I ask what we did last week?", "2030-06-03", "2030-06-10"),
        ("two days ago", "2030-06-10", "2030-06-11"),
        ("yesterday", "2030-06-11", "2030-06-12"),
        ("last Monday", "2030-06-10", "2030-06-11"),
        ("since April", "2030-04-01", "2030-06-12"),
        ("Was habe ich im März bestellt?", "2030-03-01", "2030-04-01"),
        ("¿Qué pedí el mes pasado?", "2030-05-01", "2030-06-01"),
        ("Что я заказал в марте?", "2030-03-01", "2030-04-01"),
        ("我上个月订了什么？", "2030-05-01", "2030-06-01"),
        ("2024年3月的订单", "2024-03-01", "2024-04-01"),
    ],
)
def test_a_period_is_found(text, since, until):
    assert [f"{time:%Y-%m-%d}" for time in period_in(text, NOW)] == [since, until]


@pytest.mark.parametrize(
    "text",
    [
        "May we sit?",
        "Who sat on the second chair?",
        "error 404 in 1.2.3 for order 2048",
        "How much for a day?",
        "2024-19-77",
    ],
)
def test_other_words_are_not_dates(text):
    assert period_in(text, NOW) is None
