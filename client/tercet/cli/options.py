"""What several commands share: reaching a server, and needing the server's packages."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

import click

from tercet.defaults import DEFAULT_PORT

_LOCAL = f"127.0.0.1:{DEFAULT_PORT}"

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")


def connection_options(command: Callable[..., None]) -> Callable[..., None]:
    ca_file = click.Path(exists=True, dir_okay=False)
    for option in (
        click.option("--ca", type=ca_file, envvar="TERCET_CA", help="Connect with TLS, trusting this CA file."),
        click.option("--tls", is_flag=True, envvar="TERCET_TLS", help="Connect with TLS."),
        click.option("--token", help="[default: TERCET_TOKEN, else the local server's]"),
        click.option("--address", help=f"The server's host:port. [default: TERCET_ADDRESS, else {_LOCAL}]"),
    ):
        command = option(command)
    return command


def with_client(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the connection's options, and passes a `Client` as the first argument."""

    @connection_options
    @functools.wraps(command)
    def connected(address: str | None, token: str | None, tls: bool, ca: str | None, **arguments: Any) -> None:
        from tercet.client import Client

        with Client(address, token=token, tls=ca or tls) as client:
            command(client, **arguments)

    return connected


@contextlib.contextmanager
def server_extra() -> Iterator[None]:
    """Wraps imports from `tercet_server`, whose packages a plain install lacks."""
    if sys.version_info < (3, 11):
        raise click.ClickException("The server needs Python 3.11 or later.")
    try:
        yield
    except ModuleNotFoundError as error:
        raise click.ClickException(
            f"This command needs the server's packages ({error.name} is missing). "
            'Install tercet[server]: in a checkout, pip install ".[server]"'
        ) from error
