"""The `tercet` command. Its modules import the SDK and the server only when a command runs."""

from typing import Any

import click

from tercet.cli import (
    admin,
    audit,
    backup,
    compare,
    doctor,
    ingest,
    mcp,
    model,
    notes,
    openapi,
    proxy,
    serve,
    sessions,
    tasks,
    trial,
)
from tercet.cli.output import printable
from tercet.errors import TercetError

_MODULES = (
    admin,
    audit,
    backup,
    compare,
    doctor,
    ingest,
    mcp,
    model,
    notes,
    openapi,
    proxy,
    serve,
    sessions,
    tasks,
    trial,
)


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except TercetError as error:
            raise click.ClickException(printable(str(error))) from error


@click.group(
    cls=_Commands,
    commands=[command for module in _MODULES for command in module.COMMANDS],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
    epilog="Start with `tercet try FILE` or `tercet serve`. Exit codes: 0 done, 1 failed, 2 wrong usage, "
    "3 a broken hash chain.",
)
@click.version_option(package_name="tercet")
def main() -> None:
    """Tercet: the memory of long-running LLM agents."""
