"""Servers and clients for every test.

There are two set-ups: `embedded` (SQLite and Chroma in the data folder) and `shared` (PostgreSQL and a Chroma server).
A test in a folder or file named below runs on both, unless it is marked `@pytest.mark.setups("embedded")`. To leave the
second out, pass `-k "not shared"`.
"""

import hypothesis
import pytest

from dependencies import Chroma, PostgreSQL, postgresql_programs
from servers import Server, free_port

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
hypothesis.settings.load_profile("seeded")

ON_BOTH_SETUPS = {
    "audit",
    "knowledge",
    "operations",
    "people",
    "tasks",
    "test_log.py",
}  # the other session tests are the engine's


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail if a test is skipped")


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if session.config.getoption("--no-skips") and reporter.stats.get("skipped"):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


def pytest_configure(config):
    config.addinivalue_line("markers", "setups(*names): the set-ups on which the test runs")


def pytest_generate_tests(metafunc):
    if "setup_name" not in metafunc.fixturenames:
        return
    if mark := metafunc.definition.get_closest_marker("setups"):
        metafunc.parametrize("setup_name", mark.args, indirect=True, scope="session")
    elif ON_BOTH_SETUPS & {metafunc.definition.path.parent.name, metafunc.definition.path.name}:
        metafunc.parametrize("setup_name", ["embedded", "shared"], indirect=True, scope="session")


@pytest.fixture(scope="session")
def setup_name(request):
    return getattr(request, "param", "embedded")


@pytest.fixture(scope="session")
def postgresql():
    if not postgresql_programs():
        pytest.skip("PostgreSQL is not installed, so the set-up with PostgreSQL and a Chroma server was not tested")
    with PostgreSQL() as running:
        yield running


@pytest.fixture(scope="session")
def chroma(tmp_path_factory):
    with Chroma(tmp_path_factory.mktemp("chroma")) as running:
        yield running


@pytest.fixture(scope="session")
def embedded_server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("embedded"), "--http-port", free_port()) as running:
        yield running


@pytest.fixture(scope="session")
def shared_server(tmp_path_factory, postgresql, chroma):
    flags = "--database", postgresql.new_database(), "--chroma", chroma.url
    with Server(tmp_path_factory.mktemp("shared"), *flags) as running:
        yield running


@pytest.fixture(scope="session")
def server(request, setup_name):
    return request.getfixturevalue(f"{setup_name}_server")


@pytest.fixture
def storage_flags(request, setup_name):
    """For a server of the test's own, with empty storage: `Server(tmp_path, *storage_flags)`."""
    if setup_name == "embedded":
        return ()
    database = request.getfixturevalue("postgresql").new_database()
    return "--database", database, "--chroma", request.getfixturevalue("chroma").url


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
