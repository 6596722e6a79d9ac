"""`tercet serve`."""

import sys
from typing import Any

import click

from tercet.cli.model import embedding_options
from tercet.cli.options import storage_options
from tercet.defaults import DEFAULT_PORT, DEFAULT_RATE_LIMIT
from tercet.extras import needs

_PORT = click.IntRange(1, 65535)


@click.command(context_settings={"auto_envvar_prefix": "TERCET", "show_default": True})
@storage_options
@click.option("--chroma", metavar="URL", help="A Chroma server, instead of Chroma in the data folder.")
@click.option("--host", default="127.0.0.1", help="The IP address to listen on. Beyond loopback it needs TLS.")
@click.option("--port", type=_PORT, default=DEFAULT_PORT, help="The gRPC port.")
@click.option("--http-port", type=_PORT, help="Also serve the API as JSON over HTTP on this port.")
@click.option("--tls-cert", metavar="FILE", help="The server's PEM certificate chain.")
@click.option("--tls-key", metavar="FILE", help="Its PEM key.")
@click.option("--allow-plaintext", is_flag=True, help="Listen beyond loopback without TLS.")
@click.option("--console-port", type=_PORT, help="The console's port, on loopback.  [default: a free one]")
@click.option("--metrics-port", type=_PORT, help="Serve /metrics and /ready on this port, with no token.")
@embedding_options
@click.option("--lazy-model", is_flag=True, help="Load the embedding model when notes are first used, not at start.")
@click.option(
    "--window", "windows", multiple=True, envvar="TERCET_WINDOW", metavar="MODEL=TOKENS",
    help="A chat model's context window.",
)  # fmt: skip
@click.option(
    "--tokenizer", "tokenizers", multiple=True, envvar="TERCET_TOKENIZER", metavar="MODEL=FILE",
    help="A chat model's tokenizer.json.",
)  # fmt: skip
@click.option(
    "--summariser", metavar="MODEL", help="A litellm model, or python:MODULE:FUNCTION, for summaries and facts."
)
@click.option("--rate-limit", type=int, default=DEFAULT_RATE_LIMIT, help="Calls a second for one token.")
@click.option(
    "--retention", multiple=True, metavar="KIND=DAYS", help="Erase old sessions, tasks, notes or notes:SPACE."
)
@click.option(
    "--log-format", type=click.Choice(["text", "json"], case_sensitive=False), show_default="text on a terminal",
    default=lambda: "text" if sys.stderr.isatty() else "json",
)  # fmt: skip
@click.option(
    "--log-level", type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False), default="info",
    help="debug logs every call.",
)  # fmt: skip
def serve(**options: Any) -> None:
    """Run the server. Each option can also be set as TERCET_<OPTION>."""
    with needs("server"):
        from tercet_server.runtime.process import run
        from tercet_server.runtime.settings import Settings

        # Some packages are imported only while it starts.
        run(Settings.parse(**{name: value for name, value in options.items() if value is not None}))


COMMANDS = [serve]
