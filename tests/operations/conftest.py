import pytest

from servers import tercet


@pytest.fixture
def run(server, token):
    """Runs the command line as the test's tenant."""
    return lambda *arguments: tercet(*arguments, "--address", server.address, "--token", token, input="")


@pytest.fixture(scope="session")
def replica(server, tmp_path_factory):
    """A second server on the same database. The embedded set-up has only the one."""
    if not server.shared:
        yield server
        return
    with server.replica(tmp_path_factory.mktemp("replica")) as running:
        yield running
