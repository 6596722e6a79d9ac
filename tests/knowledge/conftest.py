import pytest

from servers import tercet


@pytest.fixture
def run(server, token):
    """Runs the command line as the test's tenant."""
    return lambda *arguments: tercet(*arguments, "--address", server.address, "--token", token)
