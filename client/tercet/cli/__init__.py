"""The `tercet` command. Its modules import the SDK and the server only when a command runs."""

from typing import Any

import click

from tercet.cli import admin, audit, mcp, model, notes, serve, tasks
from tercet.errors import TercetError

_MODULES = (admin, audit, mcp, model, notes, serve, tasks)


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except TercetError as error:
            raise click.ClickException(str(error)) from error


@click.group(cls=_Commands, commands=[command for module in _MODULES for command in module.COMMANDS])
@click.version_option(package_name="tercet")
def main() -> None:
    """Tercet: the memory of long-running LLM agents."""
