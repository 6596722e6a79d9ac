"""`tercet proxy` and `tercet run`."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from tercet.cli.model import embedding_options
from tercet.cli.options import connection_options, listening_options, log_options, storage_options
from tercet.defaults import DEFAULT_PROXY_PORT, PROXY_HISTORY_TOKENS
from tercet.extras import needs

if TYPE_CHECKING:
    from tercet_server.runtime.proxying import ProxySettings

_PORT = click.IntRange(1, 65535)


def _turn_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        click.option("--summarise", is_flag=True, help="Have the conversation's own model write the summaries."),
        click.option(
            "--redact-pattern", "redact_patterns", multiple=True, metavar="REGEX",
            help="Mask its matches before they are stored or sent. Repeat it for more.",
        ),
        click.option("--redact", is_flag=True, help="Mask credentials and card numbers before storing or sending."),
        click.option("--capture", metavar="SPACE", help="Make what is said recallable by later conversations."),
        click.option("--subject", help="The person whom the conversations are about."),
        click.option("--space", "spaces", multiple=True, help="A space to recall notes from. Repeat it for more."),
        click.option("--task", metavar="ID", help="A task to pin in every request."),
        click.option(
            "--budget", type=click.IntRange(1, 99_999_999), metavar="TOKENS",
            help=f"The most that a request may hold.  [default: {PROXY_HISTORY_TOKENS:,} more than the client's system "
            "prompt, tools and opening]",
        ),
    ):  # fmt: skip
        command = option(command)
    return command


@click.command()
@click.option("--upstream", required=True, metavar="URL", help="The provider, such as https://api.anthropic.com.")
@click.option("--port", type=_PORT, default=DEFAULT_PROXY_PORT, show_default=True, help="The proxy's port.")
@_turn_options
@storage_options
@embedding_options
@connection_options
@listening_options
@click.option("--metrics-port", type=_PORT, help="Serve /metrics on this port, with no token.")
@log_options
def proxy(upstream: str, **given: Any) -> None:
    """Serve a provider's API, and keep each conversation that passes within a budget.

    It uses the server at --address. Without one, it uses the data folder's server, or runs its own there.
    """
    with needs("proxy"):
        from tercet_server.runtime.proxying import run_proxy

        run_proxy(_settings(**given), upstream)


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--upstream", metavar="URL", help="The provider.  [default: wherever COMMAND would go by itself]")
@_turn_options
@storage_options
@embedding_options
@connection_options
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def run(upstream: str | None, command: tuple[str, ...], **given: Any) -> None:
    """Run COMMAND behind the proxy, and then say what that saved: tercet run -- claude

    It works for claude, codex, opencode, and any program that reads ANTHROPIC_BASE_URL or OPENAI_BASE_URL.
    """
    with needs("proxy"):
        from tercet_server.runtime.proxying import run_command

        status, line = run_command(_settings(port=0, **given), upstream, command)
    click.echo(line, err=True)
    sys.exit(status)


def _settings(
    budget: int | None,
    task: str | None,
    spaces: tuple[str, ...],
    subject: str | None,
    capture: str | None,
    redact: bool,
    summarise: bool,
    redact_patterns: tuple[str, ...],
    address: str | None,
    token: str | None,
    tls: bool,
    ca: Path | None,
    **listener: Any,
) -> ProxySettings:
    from tercet_server.runtime.proxying import ProxySettings
    from tercet_server.runtime.settings import Settings
    from tercet_server.transport.proxy.link import ServerAddress
    from tercet_server.transport.proxy.options import TurnOptions

    names_folder = click.get_current_context().get_parameter_source("data") is ParameterSource.COMMANDLINE
    if address and names_folder:
        raise click.UsageError("Pass either --address or --data.")
    address = address or (None if names_folder else os.environ.get("TERCET_ADDRESS"))
    if token and not address:
        raise click.UsageError("--token is for the server at --address.")
    return ProxySettings(
        Settings.parse(**{name: value for name, value in listener.items() if value is not None}),
        TurnOptions(budget, task or "", spaces, subject or "", capture or "", redact, redact_patterns, summarise),
        ServerAddress(address, token, ca or tls) if address else None,
    )


COMMANDS = [proxy, run]
