"""`tercet openapi`."""

import click

from tercet.cli.output import as_json_text
from tercet.extras import needs


@click.command()
def openapi() -> None:
    """Print the OpenAPI description of the HTTP API, which `tercet serve --http-port` serves."""
    with needs("server"):
        from tercet_server.transport.http.openapi import document

    click.echo(as_json_text(document(), indent=2))


COMMANDS = [openapi]
