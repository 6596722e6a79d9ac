import hypothesis
import pytest

from servers import Server

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server")) as running:
        yield running


@pytest.fixture
def token(server):
    """The admin's token in a tenant of the test's own."""
    return server.new_tenant_token()


@pytest.fixture
def memory(server, token):
    with server.client(token) as client:
        yield client


@pytest.fixture
def join(server, memory):
    """Makes another client in the same tenant: `join("reviewer")`, `join("eve", role="auditor")`."""
    return lambda agent, **options: server.client(memory.create_token(agent, **options))
