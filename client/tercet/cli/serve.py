"""`tercet serve`."""

from typing import Any

import click

from tercet.cli.model import embedding_options
from tercet.cli.options import listening_options, log_options, storage_options
from tercet.defaults import DEFAULT_PORT, DEFAULT_RATE_LIMIT
from tercet.extras import needs

_PORT = click.IntRange(1, 65535)


@click.command(context_settings={"auto_envvar_prefix": "TERCET", "show_default": True})
@storage_options
@click.option("--chroma", metavar="URL", help="A Chroma server, instead of Chroma in the data folder.")
@listening_options
@click.option("--port", type=_PORT, default=DEFAULT_PORT, help="The gRPC port.")
@click.option("--http-port", type=_PORT, help="Also serve the API as JSON over HTTP on this port.")
@click.option("--console-port", type=_PORT, help="The console's port, on loopback.  [default: a free one]")
@click.option("--metrics-port", type=_PORT, help="Serve /metrics and /ready on this port, with no token.")
@click.option("--otlp-endpoint", metavar="URL", help="Send a trace of each turn to this collector, as OTLP over gRPC.")
@embedding_options
@click.option("--reranker", metavar="MODEL", help="A cross-encoder that reorders the best notes. It is slow on a CPU.")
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
@log_options
def serve(**options: Any) -> None:
    """Run the server. Each option can also be set as TERCET_<OPTION>."""
    with needs("server"):
        from tercet_server.runtime.process import run
        from tercet_server.runtime.settings import Settings

        # Some packages are imported only while it starts.
        run(Settings.parse(**{name: value for name, value in options.items() if value is not None}))


COMMANDS = [serve]
