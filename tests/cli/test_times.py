import json
from datetime import UTC, datetime, timedelta

import pytest

pytestmark = pytest.mark.usefixtures("connected")


@pytest.mark.parametrize("span", ["14d", "14 days", "2 Weeks"])
def test_an_expiry_given_as_a_span_lies_ahead(run, memory, span):
    run("tokens", "create", "coder", "--expires", span)
    note = memory.note(run("notes", "add", "A note", "--space", "s", "--expires", span).strip())
    for expiring in (note, memory.tokens()[-1]):
        assert round((expiring.expires_at - datetime.now(UTC)) / timedelta(days=1)) == 14


def test_notes_are_filtered_by_the_times_that_other_commands_take(run, memory):
    memory.remember("Old", space="s", time=datetime(2020, 1, 5))
    memory.remember("New", space="s")

    def listed(*flags):
        return [note["text"] for note in json.loads(run("notes", "list", "--space", "s", "--json", *flags))]

    assert listed("--since", "7d") == listed("--since", "2021-01-01T00:00:00Z") == ["New"]
    assert listed("--until", "2020/1/6") == ["Old"]
    assert "year first" in run("notes", "list", "--space", "s", "--since", "03/04/2020", code=2)
