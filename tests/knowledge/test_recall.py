import time
from datetime import UTC, datetime, timedelta

import pytest

from tercet import InvalidInput
from tercet.notes import Draft

FACTS = [
    "The billing service stores invoices in PostgreSQL 15.",
    "Our cat sleeps on the radiator all winter.",
    "Deployments are frozen every Friday afternoon.",
    "def parseHTTPResponse(raw_bytes): return split_status_line(raw_bytes)",
    "生产环境的数据库每天凌晨三点自动备份。",
    "会議室の予約は総務部に連絡してください。",
    "주차장은건물지하에있습니다",
    "Error QX-4471 means that the licence has lapsed.",
]


@pytest.fixture(scope="module")
def facts(server):
    with server.client(server.new_tenant_token()) as client:
        client.remember_many(FACTS, space="facts")
        yield client


def texts(hits):
    return [hit.text for hit in hits]


@pytest.mark.parametrize(
    ("query", "position"),
    [
        ("a pet that likes warmth", 1),
        ("Wann darf man nicht ausliefern? Freitag?", 2),
        ("freezing deployment", 2),
        ("parseHTTPResponse", 3),
        ("http response", 3),
        ("split_status_line", 3),
        ("备份", 4),
        ("総務部", 5),
        ("지하", 6),
        ("qx-4471", 7),
        ("ＱＸ－４４７１", 7),
    ],
)
def test_meaning_or_words_alone_find_a_note(facts, query, position):
    assert facts.recall(query, space="facts")[0].text == FACTS[position]


@pytest.mark.parametrize(
    "query", ['terms:"cat AND (', "NOT cat*", "cat' OR 1=1 --", "cat \0 <s> </s>", "cat " * 50_000], ids=range(5)
)
def test_a_query_is_plain_text(facts, query):
    assert facts.recall(query, space="facts")[0].text == FACTS[1]


def test_a_query_with_no_terms_is_searched_by_meaning(facts):
    assert len(facts.recall("?!", space="facts", limit=3)) == 3


def test_a_minimum_keeps_only_the_close_note(memory):
    memory.remember_many(FACTS[:2], space="s")
    assert texts(memory.recall("where are invoices stored", space="s", min_relevance=0.35)) == FACTS[:1]


def test_an_exact_match_scores_highest(memory):
    memory.remember_many(
        ["deploy failed, deploy failed, deploy failed", "deploy failed", "the deploy has failed"], space="s"
    )
    hits = memory.recall("deploy failed", space="s")
    assert hits[0].text == "deploy failed"
    assert hits[0].relevance == pytest.approx(1, abs=0.01)
    assert [hit.score for hit in hits] == sorted((hit.score for hit in hits), reverse=True)


@pytest.mark.parametrize("at_the_end", [False, True])
def test_both_ends_of_a_long_note_are_found_by_meaning(memory, at_the_end):
    filler = "\n\n".join(f"Réunion {n}: the committee reviewed the budget and adjourned." for n in range(120))
    fact = "The spare key is under the blue flower pot by the garden shed. " * 3
    id = memory.remember(f"{filler}\n\n{fact}" if at_the_end else f"{fact}\n\n{filler}", space="s")
    memory.remember_many(FACTS, space="s")
    best, *rest = memory.recall("备用钥匙藏在哪个花盆下面", space="s")
    assert best.id == id
    assert fact in best.text
    assert len(best.text) < len(filler) / 2
    assert id not in [hit.id for hit in rest]


def test_one_long_note_does_not_crowd_out_the_rest(memory):
    memory.remember("Invoices are sent monthly. " * 1800, space="s")
    memory.remember("Cats purr.", space="s")
    assert len(memory.recall("invoices", space="s", limit=2)) == 2


def test_several_spaces_are_searched_as_one(memory):
    memory.remember(FACTS[1], space="home")
    memory.remember(FACTS[0], space="work")
    hits = memory.recall("invoices in winter, stored by billing", space=["home", "work", "empty"])
    assert [hit.space for hit in hits] == ["work", "home"]


def test_a_space_scores_the_same_whatever_its_neighbours_hold(memory):
    memory.remember_many(FACTS, space="s")
    before = memory.recall("billing invoices", space="s")
    memory.remember_many([f"billing invoices {n}" for n in range(40)], space="neighbour")
    assert memory.recall("billing invoices", space="s") == before


@pytest.fixture(scope="module")
def reports(server):
    with server.client(server.new_tenant_token()) as client:
        drafts = [
            Draft(
                f"Sales report {year}",
                source=f"Docs/{year}.md",
                time=datetime(year, 6, 1, tzinfo=UTC),
                metadata={"year": year, "day": f"{year}-06-01", "leap": year % 4 == 0, "tags": ["sales", f"y{year}"]},
            )
            for year in range(2018, 2025)
        ]
        client.remember_many(drafts, space="s")
        yield client


@pytest.mark.parametrize("query", ["sales report", "销售报告"], ids=["keywords", "vectors"])
@pytest.mark.parametrize(
    ("where", "years"),
    [
        ({"metadata": {"year": {"gte": 2020, "lt": 2022}}}, [2020, 2021]),
        ({"metadata": {"day": {"gt": "2020-06-01", "lte": "2022-06-01"}}}, [2021, 2022]),
        ({"metadata": {"year": 2019.0}}, [2019]),
        ({"metadata": {"year": "2019"}}, []),
        ({"metadata": {"leap": True, "year": {"in": [2020, 2021]}}}, [2020]),
        ({"metadata": {"leap": 1}}, []),
        ({"metadata": {"tags": "y2023"}}, [2023]),
        ({"since": datetime(2020, 6, 1, tzinfo=UTC), "until": datetime(2022, 6, 1, tzinfo=UTC)}, [2020, 2021]),
        ({"source": "Docs/2018.md"}, [2018]),
        ({"source_prefix": "Docs/201"}, [2018, 2019]),
        ({"source_prefix": "docs/"}, []),
        ({"source_prefix": "Docs/%"}, []),
    ],
)
def test_filters_apply_on_both_paths(reports, query, where, years):
    assert sorted(hit.metadata["year"] for hit in reports.recall(query, space="s", **where)) == years
    assert reports.count_notes("s", **where) == len(years)


def test_an_expired_note_is_not_recalled(memory):
    soon = datetime.now(UTC) + timedelta(seconds=3)
    id = memory.remember("The door code is 4411", space="s", expires_at=soon)
    assert texts(memory.recall("door code", space="s")) == ["The door code is 4411"]
    time.sleep(max(0, (soon - datetime.now(UTC)).total_seconds()))
    assert (memory.note(id).state, memory.notes("s")) == ("expired", [])
    assert memory.recall("door code", space="s") == []
    assert memory.note(id).ended_at == soon


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "Name the space"),
        ({"space": ""}, "space's name"),
        ({"space": "s", "limit": -1}, "limit"),
        ({"space": "s", "limit": 201}, "limit"),
        ({"space": "s", "min_relevance": float("nan")}, "min_relevance"),
        ({"space": "s", "metadata": {"year": {"after": 1}}}, "operators"),
        ({"space": "s", "metadata": {"year": [1, 2]}}, '"in"'),
        ({"space": "s", "colour": "red"}, "colour"),
    ],
)
def test_a_bad_recall_names_its_cause(facts, arguments, message):
    with pytest.raises(InvalidInput, match=message):
        facts.recall("anything", **arguments)


def test_a_long_goal_does_not_drown_a_question_about_something_else(memory):
    kitten = memory.remember("Mira adopted a grey kitten from the shelter last winter", space="team")
    venue = memory.remember("The Lisbon conference venue must be booked by March, with catering", space="team")
    memory.remember("Invoices are sent on the first Monday of the month", space="team")
    task = memory.create_task("Plan the spring conference in Lisbon, book the venue, and keep the catering in budget")
    session = memory.session("planner", task=task, spaces=["team"])
    context = session.assemble([{"role": "user", "content": "Which pet does Mira have at home?"}], budget=4000)
    assert set(context.report.notes) == {kitten, venue}
