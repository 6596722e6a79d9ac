import json
import runpy
from pathlib import Path

import pytest

import talk

EXAMPLE = Path(__file__).parents[2] / "examples/saved_run.py"


def test_tercet_keeps_the_failure_that_clearing_loses(run, tmp_path, capsys):
    runpy.run_path(str(EXAMPLE))
    (tmp_path / "run.json").write_text(capsys.readouterr().out)
    scores = json.loads(run("compare", tmp_path / "run.json", "--budget", 8000, "--json"))
    kept = {method: (score["values_kept"], score["values_needed"]) for method, score in scores.items()}
    assert kept == {"Tercet": (1, 1), "Clear as needed": (0, 1), "Clear to half": (0, 1)}
    # Clearing a result on every call breaks the cache on every call.
    assert max(scores["Tercet"]["cost"], scores["Clear to half"]["cost"]) < scores["Clear as needed"]["cost"]


@pytest.mark.parametrize("format", ["openai", "responses", "anthropic"])
def test_files_add_up_and_clearing_stays_within_the_budget(run, tmp_path, format):
    sizes = [300] * 8 + [5000, 300]
    rounds = [message for n, size in enumerate(sizes) for message in talk.round(format, n, talk.prose(size, n))]
    file = tmp_path / "run.json"
    file.write_text(json.dumps([talk.user("Survey the site"), *rounds]))
    once, twice = (json.loads(run("compare", *[file] * n, "--budget", 2000, "--json")) for n in (1, 2))
    for method, score in once.items():
        assert twice[method]["calls"] == 2 * score["calls"] > 0
        assert 0 < score["cost"] <= 1.25 * 2000 * score["calls"]


def test_a_short_or_broken_file_is_explained(run, tmp_path):
    file = tmp_path / "run.json"
    file.write_text(json.dumps([talk.user("Hello")]))
    assert "smaller --budget" in run("compare", file, code=1)
    file.write_text("Hello")
    assert "run.json: The file is not JSON" in run("compare", file, code=1)
