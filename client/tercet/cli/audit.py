"""`tercet audit`: its lists. The commands that answer one question are in `audit_answers.py`."""

import copy
from typing import TYPE_CHECKING, Any

import click

from tercet.audit_records import ContextSummary, Holding, TranscriptEntry
from tercet.cli import audit_answers
from tercet.cli.listing import listing, since_option, subject_option, task_option, until_option
from tercet.cli.options import with_client
from tercet.cli.overview import overview
from tercet.cli.sessions import find_sessions, session_id
from tercet.cli.tasks import EVENT_COLUMNS, find_tasks, show_task
from tercet.cli.times import VERSION_OR_TIME
from tercet.task_records import TaskDifference, TaskEvent

if TYPE_CHECKING:
    from tercet import Client

newest_option = click.option("--newest-first", is_flag=True, help="Instead of oldest first.")


@click.group(commands=[*audit_answers.COMMANDS, overview, show_task])
def audit() -> None:
    """Find out what agents were told, and who changed what."""


def _renamed(command: click.Command, name: str) -> click.Command:
    """The manual's reference lists a command under its own name, so another name needs a copy."""
    renamed = copy.copy(command)
    renamed.name = name
    return renamed


audit.add_command(_renamed(find_tasks, "tasks"))
audit.add_command(_renamed(find_sessions, "sessions"))


@audit.command()
@task_option
@click.option("--kind", help="Such as constraint_added or fact_set.")
@click.option("--author", help="Written by this agent.")
@click.option("--item", help="Of this constraint; or, with --task, of any item.")
@subject_option
@since_option
@until_option
@newest_option
@with_client
@listing(TaskEvent, "task_id", *EVENT_COLUMNS)
def events(client: Client, **filters: Any) -> list[TaskEvent]:
    """List the changes to tasks."""
    return client.find_events(**filters)


@audit.command()
@click.argument("task")
@click.argument("start", type=VERSION_OR_TIME)
@click.argument("end", type=VERSION_OR_TIME, required=False)
@with_client
@listing(TaskDifference, "item", "before", "after", "author", "reason")
def diff(client: Client, task: str, start: Any, end: Any, limit: int | None) -> list[TaskDifference]:
    """Show how a task differs between two versions or times. END is now by default."""
    return client.task(task).diff(start, end)[:limit]


@audit.command()
@click.option("--session", metavar="SESSION", help="Of the session with this id or name.")
@task_option
@click.option("--agent", help="Given to this agent.")
@subject_option
@since_option
@until_option
@newest_option
@with_client
@listing(ContextSummary, "id", "time", "agent", "tokens", "reused_tokens", "task_version", "rewrite")
def contexts(client: Client, session: str | None, **filters: Any) -> list[ContextSummary]:
    """List the contexts of a session, task, agent or subject."""
    return client.find_contexts(session=session and session_id(client, session, filters["agent"]), **filters)


@audit.command()
@click.argument("session", required=False)
@click.option("--subject", help="Instead, those of all sessions about this person.")
@with_client
@listing(TranscriptEntry, "number", "time", "role", "context_id", "rewound", "text")
def transcript(client: Client, session: str | None, subject: str | None, limit: int | None) -> list[TranscriptEntry]:
    """List all that happened in a session, each reply beside the context that it answered."""
    if bool(session) == bool(subject):
        raise click.UsageError("Give either a session's id or name, or --subject.")
    id = session and session_id(client, session)
    found: list[TranscriptEntry] = []
    for each in [id] if id else [about.id for about in reversed(client.find_sessions(subject=subject))]:
        found += client.transcript(each, limit=limit and limit - len(found))
    return found


@audit.command()
@click.argument("source")
@click.option("--held/--omitted", default=None, help="Only those that held it, or only those that left it out.")
@with_client
@listing(Holding, "context_id", "time", "agent", "held")
def holdings(client: Client, source: str, **filters: Any) -> list[Holding]:
    """List the contexts that held a constraint or a note, or left it out. SOURCE is its id."""
    return client.holdings(source, **filters)


COMMANDS: list[click.Command] = [audit]
