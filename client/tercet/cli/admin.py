"""`tercet tokens`, `tercet erase` and `tercet erasures`."""

import math
import sys
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tercet.cli.options import json_option, storage_options, tenant_option, with_client
from tercet.cli.output import as_json_text, show
from tercet.cli.times import EXPIRY
from tercet.extras import needs

if TYPE_CHECKING:
    from tercet.client import Client

_TOKEN_COLUMNS = ("id", "agent", "role", "spaces", "state", "created", "expires_at")
_COUNTS = ("sessions", "messages", "tasks", "task_items", "notes", "fragments", "tokens")


@click.group()
def tokens() -> None:
    """Make, list and revoke tokens."""


@tokens.command("create")
@click.argument("agent")
@click.option("--role", type=click.Choice(["agent", "admin", "auditor"], case_sensitive=False), default="agent")
@click.option("--space", "spaces", multiple=True, help="Grant only this space. Repeat it for more.  [default: all]")
@click.option("--expires", type=EXPIRY, help="A date such as 2027-06-30, or a span such as 30d.")
@tenant_option
@json_option
@with_client
def create_token(
    memory: Client,
    agent: str,
    role: str,
    spaces: tuple[str, ...],
    expires: datetime | None,
    tenant: str | None,
    as_json: bool,
) -> None:
    """Print the secret of a new token for AGENT. It is shown only once."""
    secret = memory.create_token(agent, role, tenant, spaces=spaces or None, expires_at=expires)
    click.echo(as_json_text({"secret": secret}) if as_json else secret)


@tokens.command("list")
@tenant_option
@json_option
@with_client
def list_tokens(memory: Client, tenant: str | None, as_json: bool) -> None:
    """List the tenant's tokens."""
    _show_tokens(memory.tokens(tenant), as_json)


@tokens.command("revoke")
@click.argument("id_or_secret")
@json_option
@with_client
def revoke_token(memory: Client, id_or_secret: str, as_json: bool) -> None:
    """End a token at once."""
    _show_tokens([memory.revoke_token(id_or_secret)], as_json)


@tokens.command("reset-operator")
@storage_options
def reset_operator(data: Path, database: str | None) -> None:
    """Replace a lost or leaked operator's token. Run it where the server runs."""
    with needs("server"):
        from tercet_server.runtime import offline
        from tercet_server.runtime.settings import Settings

    settings = Settings.parse(data=data, database=database)
    offline.reset_operator(settings)
    click.echo(f"The old token is revoked. The new one is in {settings.token_file}.")


def _show_tokens(found: list[Any], as_json: bool) -> None:
    granted = [vars(token) | {"spaces": "(all)" if token.spaces is None else token.spaces} for token in found]
    show(found if as_json else granted, _TOKEN_COLUMNS, as_json)


def _retention_rules(_context: click.Context, _option: click.Parameter, rules: tuple[str, ...]) -> Any:
    try:
        pairs = (rule.rsplit("=", 1) for rule in rules)
        return {kind: math.inf if days.lower() == "never" else float(days) for kind, days in pairs} or None
    except ValueError:
        raise click.BadParameter("write it as sessions=30, notes:people=90 or notes:handbook=never.") from None


@click.command()
@click.option("--note", metavar="ID", help="A note, with all its versions.")
@click.option("--session", metavar="ID|NAME", help="A session.")
@click.option("--message", metavar="REF", help="With --session: only this message, such as m12.")
@click.option("--task", metavar="ID", help="A task, its subtasks and the notes promoted from them.")
@click.option("--space", metavar="NAME", help="A space and all its notes.")
@click.option("--subject", metavar="NAME", help="Every session, task and note about this person.")
@click.option("--tenant", metavar="NAME", help="All that a tenant holds. Its other tokens are revoked.")
@click.option(
    "--retention", multiple=True, metavar="KIND=DAYS", callback=_retention_rules,
    help="What is older than this, as with `tercet serve --retention`. Repeat it for more rules.",
)  # fmt: skip
@click.option("--dry-run", is_flag=True, help="Only count what would go.")
@click.option("--yes", is_flag=True, help="Do not ask first. A script must pass this.")
@json_option
@with_client
def erase(memory: Client, dry_run: bool, yes: bool, as_json: bool, **scope: Any) -> None:
    """Destroy something for good, with what Tercet derived from it."""
    if not (dry_run or yes):
        counts = _counted(_matched(memory.erase(**scope, dry_run=True)))
        if not sys.stdin.isatty():
            raise click.UsageError(
                f"This would erase {counts} for good, and there is no terminal to ask on. Pass --yes."
            )
        click.confirm(f"This erases {counts}, and cannot be undone. Go on?", abort=True, err=True)
    erasure = _matched(memory.erase(**scope, dry_run=dry_run))
    on_record = f" On record as {erasure.id}." if erasure.id else ""
    said = f"{'Would erase' if dry_run else 'Erased'} {_counted(erasure)}.{on_record}"
    click.echo(as_json_text(erasure, indent=2) if as_json else said)


def _matched(erasure: Any) -> Any:
    if erasure.kind == "subject" and not any(getattr(erasure, name) for name in _COUNTS):
        raise click.ClickException(
            "Nothing matched that subject, so nothing was erased. Check its spelling and letter case; "
            "`tercet sessions list --json` shows each session's subject."
        )
    return erasure


def _counted(erasure: Any) -> str:
    counts = {name.replace("_", " "): count for name in _COUNTS if (count := getattr(erasure, name))}
    return ", ".join(f"{count:,} {name[:-1] if count == 1 else name}" for name, count in counts.items()) or "nothing"


@click.command()
@click.option("--limit", type=click.IntRange(1), help="Only the newest.")
@tenant_option
@json_option
@with_client
def erasures(memory: Client, limit: int | None, tenant: str | None, as_json: bool) -> None:
    """List the erasures on record, newest first."""
    show(memory.erasures(tenant, limit), ("id", "time", "author", "kind", "target", *_COUNTS), as_json)


COMMANDS = [tokens, erase, erasures]
