"""What several commands share: the options for reaching a server, or its storage."""

import functools
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from tercet.defaults import DEFAULT_PORT, data_folder

_LOCAL = f"127.0.0.1:{DEFAULT_PORT}"

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")
tenant_option = click.option("--tenant", help="Another tenant than the token's own. The operator only.")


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


def storage_options(command: Callable[..., None]) -> Callable[..., None]:
    """For the commands that open the database themselves."""
    data = click.option(
        "--data", type=click.Path(file_okay=False, path_type=Path), default=data_folder, show_default="~/.tercet",
        help="The folder for the database, the indexes and admin.token.",
    )  # fmt: skip
    database = click.option(
        "--database", metavar="URL", envvar="TERCET_DATABASE",
        help="A PostgreSQL database, instead of SQLite in the data folder.",
    )  # fmt: skip
    return data(database(command))


def listening_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        click.option("--allow-plaintext", is_flag=True, help="Listen beyond loopback without TLS."),
        click.option("--tls-key", metavar="FILE", help="The certificate's PEM key."),
        click.option("--tls-cert", metavar="FILE", help="The PEM certificate chain to serve."),
        click.option("--host", default="127.0.0.1", help="The IP address to listen on. Beyond loopback it needs TLS."),
    ):
        command = option(command)
    return command


def log_options(command: Callable[..., None]) -> Callable[..., None]:
    format = click.option(
        "--log-format", type=click.Choice(["text", "json"], case_sensitive=False), show_default="text on a terminal",
        default=lambda: "text" if sys.stderr.isatty() else "json",
    )  # fmt: skip
    level = click.option(
        "--log-level", type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False), default="info",
        help="debug logs every call.",
    )  # fmt: skip
    return format(level(command))
