"""The commands of `tercet audit` that answer one question."""

import json
import sys
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tercet.audit_records import Explanation
from tercet.cli.options import json_option, with_client
from tercet.cli.output import as_json_text, printable, show
from tercet.cli.sessions import session_id
from tercet.cli.tasks import EVENT_COLUMNS
from tercet.cli.times import TIME
from tercet.errors import InvalidInput

if TYPE_CHECKING:
    from tercet import Client

_BROKEN_CHAIN = 3  # click exits with 1 for an error and 2 for wrong usage


@click.command()
@click.argument("agent")
@click.option("--at", type=TIME, help="The moment, such as '2027-01-31 14:05' or 2h.  [default: now]")
@click.option("--rule", help="A constraint's id or words, or a note's id.")
@click.option("--session", metavar="SESSION", help="Only in the session with this id or name.")
@click.option("--task", metavar="TASK", help="Only on this task.")
@json_option
@with_client
def told(client: Client, agent: str, at: datetime | None, session: str | None, as_json: bool, **more: Any) -> None:
    """Show what an agent had been told at a moment, who had changed its task, and whether a rule was in it."""
    at = at and at.replace(microsecond=at.microsecond or 999_999)  # a time copied from a table covers its second
    answer = client.told(agent, at, session=session and session_id(client, session, agent), **more)
    if as_json:
        click.echo(as_json_text(answer, indent=2))
        return
    _print_summary(answer)
    if rule := answer.rule:
        _heading(f"The rule {rule.id} was {'in' if rule.held else 'NOT in'} the context")
        click.echo(f"{_quoted(rule.text)}\n{printable(rule.reason)}")
    for title, events in (
        ("The rule's history", rule.history if rule else []),
        (f"The task had been written by {', '.join(answer.changed_by)}; its latest changes", answer.changes),
        ("Changes that the agent had not been told of yet", answer.unseen),
    ):
        if events:
            _heading(title)
            inherited = any(event.task_id != answer.context.task_id for event in events)
            show(events, ("task_id", *EVENT_COLUMNS) if inherited else EVENT_COLUMNS, as_json=False)
    _print_parts(answer)


@click.command()
@click.argument("context")
@json_option
@with_client
def explain(client: Client, context: str, as_json: bool) -> None:
    """Show each part of a context with its sources, tokens and reason, and what was left out."""
    explained = client.explain(context)
    if as_json:
        click.echo(as_json_text(explained, indent=2))
        return
    _print_summary(explained)
    _print_parts(explained)


@click.command()
@click.argument("context")
@click.option("--json", "as_json", is_flag=True, help="Print the exact bytes, for scripts.")
@with_client
def replay(client: Client, context: str, as_json: bool) -> None:
    """Print the request that a context was."""
    replayed = client.replay(context)
    if as_json and not sys.stdout.isatty():
        click.echo(replayed.request_json.encode(), nl=False)
    else:
        click.echo(printable(json.dumps(replayed.request, ensure_ascii=False, indent=None if as_json else 2)))


@click.command()
@click.argument("chain", required=False)
@click.option("--head", help="A head hash of CHAIN that was kept elsewhere.")
@click.option(
    "--against",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A file that an earlier `verify --json` printed. Each of its chains must still pass through its head.",
)
@click.option("--subject", help="Only the sessions and tasks about this person.")
@json_option
@with_client
def verify(
    client: Client, chain: str | None, head: str | None, against: Path | None, subject: str | None, as_json: bool
) -> None:
    """Check the hash chain of the session or task CHAIN, or of all. Exits with 3 if one is broken."""
    if (chain is not None and (against or subject)) or (head is not None and not chain):
        raise click.UsageError("--head goes with one session or task; --against and --subject go without.")
    if head is not None and not head.strip():
        raise click.UsageError("--head is empty, so there is nothing to check against.")
    if chain is None:
        results = client.verify_all(_kept_heads(against) if against else None, subject=subject)
    else:
        results = [client.verify(chain if chain.startswith("task_") else session_id(client, chain), head)]
    broken = [result for result in results if not result.ok]
    if as_json:
        show(results, (), as_json)
    elif broken or chain:
        show(broken or results, ("id", "broken_at", "problem") if broken else ("id", "length", "head"), as_json)
    click.echo(f"Chains checked: {len(results):,}. Broken: {len(broken):,}.", err=as_json)
    if broken:
        raise click.exceptions.Exit(_BROKEN_CHAIN)


def _kept_heads(path: Path) -> dict[str, str]:
    try:
        return {str(result["id"]): str(result["head"]) for result in json.loads(path.read_bytes())}
    except ValueError, TypeError, KeyError, RecursionError:
        raise InvalidInput(f"{path} is not what `tercet audit verify --json` prints.") from None


def _print_summary(explained: Explanation) -> None:
    columns = ("id", "time", "agent", "task_id", "task_version", "tokens", "limit", "rewrite")
    show([explained.context], columns, as_json=False)


def _print_parts(explained: Explanation) -> None:
    for part in explained.parts:
        sources = f", from {', '.join(part.sources)}" if part.sources else ""
        _heading(f"{part.kind} ({part.zone}): {part.tokens:,} tokens{sources}")
        click.echo(part.reason)
        for block in part.blocks:
            label = " ".join(filter(None, (block.role, "" if block.kind == "text" else block.kind, block.name)))
            click.echo(f"  {_one_line(label)}:\n{_quoted(block.text)}" if label else _quoted(block.text))
    if explained.omissions:
        _heading("Cut or left out")
        show(explained.omissions, ("source", "stage", "tokens", "reason"), as_json=False)


def _heading(text: str) -> None:
    click.secho(f"\n{_one_line(text)}", bold=True)


def _one_line(text: str) -> str:
    return " ".join(printable(text).splitlines())


def _quoted(text: str) -> str:
    """Marks each line, so that stored text cannot pass for a line of ours."""
    return "\n".join(f"  | {line}" for line in printable(text).splitlines())


COMMANDS: list[click.Command] = [told, explain, replay, verify]
