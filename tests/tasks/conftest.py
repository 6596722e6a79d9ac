import pytest

from tercet_server.access.tokens import Tokens
from tercet_server.storage.database import Database
from tercet_server.tasks.service import Tasks


@pytest.fixture(scope="session")
def database(server):
    opened = Database(server.database_url)
    yield opened
    opened.close()


@pytest.fixture
def replica(database):
    """A second archive on the server's database, which learns of the server's writes only through SQL."""
    return Tasks(database, knowledge=None)


@pytest.fixture
def identify(database):
    return Tokens(database).authenticate


@pytest.fixture
def admin(identify, token):
    return identify(token)


@pytest.fixture
def coder(identify, memory):
    return identify(memory.create_token("coder"))
