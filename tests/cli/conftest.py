import pytest
from click.testing import CliRunner

from tercet.cli import main


@pytest.fixture
def run():
    """Runs the command line in this process, checks its exit code, and gives all that it printed."""

    def invoke(*arguments, code=0, **options):
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False, **options)
        assert result.exit_code == code, result.output
        return result.output if code else result.stdout

    return invoke


@pytest.fixture
def connected(server, token, monkeypatch, tmp_path):
    monkeypatch.setenv("TERCET_ADDRESS", server.address)
    monkeypatch.setenv("TERCET_TOKEN", token)
    monkeypatch.setenv("TERCET_DATA", str(tmp_path))
