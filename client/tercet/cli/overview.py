"""`tercet audit overview`."""

from datetime import date, datetime, time, timedelta
from typing import TYPE_CHECKING, Any

import click

from tercet.audit_records import Usage
from tercet.cli.listing import subject_option, task_option, until_option
from tercet.cli.options import json_option, with_client
from tercet.cli.output import as_json_text, show
from tercet.cli.times import TIME

if TYPE_CHECKING:
    from tercet import Client


@click.command()
@click.option("--since", type=TIME, help="At or after this time, such as 2027-01-31 or 30d.  [default: 7 days in all]")
@until_option
@click.option("--agent", help="Given to this agent.")
@task_option
@subject_option
@json_option
@with_client
def overview(client: Client, since: datetime | None, until: datetime | None, as_json: bool, **filters: Any) -> None:
    """Show the tokens sent and saved in a period, by day, agent and model."""
    last_day = (until - timedelta(microseconds=1)).astimezone().date() if until else date.today()
    since = since or datetime.combine(last_day - timedelta(days=6), time())
    found = client.overview(since=since, until=until, **filters)
    if as_json:
        click.echo(as_json_text(found, indent=2))
        return
    period = f"since {since.astimezone():%Y-%m-%d %H:%M %Z}"
    period += f" and before {until.astimezone():%Y-%m-%d %H:%M %Z}" if until else ""
    if not (total := found.total).contexts:
        click.echo(f"No context matches {period}.")
        return
    click.echo(f"Contexts {period}: {total.contexts:,}.")
    click.echo(f"They held {total.tokens:,} tokens, and with the whole history would have held {total.whole_tokens:,}.")
    click.echo(f"Estimated saving: {total.saving:.0%} of the input's cost, with a prompt cache on both sides.")
    tables = {f"day ({found.time_zone})": found.by_day, "agent": found.by_agent, "model": found.by_model}
    for title, usages in tables.items():
        rows = [_row(title, usage) for usage in usages]
        click.echo()
        show(rows, list(rows[0]), as_json=False)


def _row(title: str, usage: Usage) -> dict[str, str]:
    return {
        title: usage.name or "(not named)",
        "contexts": f"{usage.contexts:,}",
        "would have sent": f"{usage.whole_tokens:,}",
        "sent": f"{usage.tokens:,}",
        "cache reuse": f"{usage.reuse:.0%}",
        "saving": f"{usage.saving:.0%}",
    }
