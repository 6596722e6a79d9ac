"""`tercet tasks`: creating, finding, showing and watching tasks."""

from typing import TYPE_CHECKING, Any

import click

from tercet.cli import task_changes
from tercet.cli.listing import listing, since_option, subject_option, until_option
from tercet.cli.options import json_option, with_client
from tercet.cli.output import as_json_text, printable, show
from tercet.cli.task_changes import print_id, reason_option, task_argument
from tercet.cli.times import VERSION_OR_TIME
from tercet.task_records import TASK_STATUSES, TaskSummary

if TYPE_CHECKING:
    from tercet import Client

EVENT_COLUMNS = ("version", "time", "author", "kind", "text", "reason")
_SECTIONS = {
    "criteria": ("id", "status", "text"),
    "constraints": ("id", "priority", "text", "author", "source"),
    "steps": ("id", "status", "owner", "text", "result"),
    "decisions": ("id", "text", "reason", "rejected", "replaces"),
    "facts": ("key", "value", "author"),
    "evidence": ("id", "criterion_id", "text", "ref"),
}


@click.group(commands=task_changes.COMMANDS)
def tasks() -> None:
    """Create, change and follow tasks."""


@tasks.command()
@click.argument("goal")
@click.option("--criterion", "criteria", multiple=True, help="An acceptance criterion. Repeatable.")
@click.option("--constraint", "constraints", multiple=True, help="A constraint of high priority. Repeatable.")
@click.option("--step", "steps", multiple=True, help="A step of the plan. Repeatable.")
@click.option("--parent", metavar="TASK", help="Make it a subtask, which inherits that task's constraints.")
@click.option("--subject", help="The person whom the task is about.")
@click.option("--summary-instructions", default="", help="For an LLM summariser of its sessions.")
@reason_option
@json_option
@with_client
def create(client: Client, as_json: bool, **arguments: Any) -> None:
    """Create a task, and print its id."""
    print_id(client.create_task(**arguments).id, as_json)


@tasks.command("list")
@click.argument("text", required=False)
@click.option("--status", type=click.Choice(TASK_STATUSES, case_sensitive=False))
@click.option("--agent", help="Created or changed by this agent.")
@click.option("--parent", metavar="TASK", help="Subtasks of this task.")
@subject_option
@since_option
@until_option
@with_client
@listing(TaskSummary, "id", "status", "author", "created", "updated", "goal")
def find_tasks(client: Client, **filters: Any) -> list[TaskSummary]:
    """List tasks by their creation, newest first. With TEXT, those whose history has all its words."""
    return client.find_tasks(**filters)


@tasks.command("show")
@task_argument
@click.option("--at", type=VERSION_OR_TIME, help="As it stood at this version or time.")
@json_option
@with_client
def show_task(client: Client, task: str, at: Any, as_json: bool) -> None:
    """Show a task."""
    state = client.task(task).state(at)
    if as_json:
        click.echo(as_json_text(state, indent=2))
        return
    details = {
        "task": state.id,
        "status": state.status,
        "overridden": ", ".join(state.overridden),
        "version": f"{state.version}, of {state.time.astimezone():%Y-%m-%d %H:%M:%S}",
        "head": state.head,
        "author": state.author,
        "subject": state.subject,
        "parent": state.parent_id,
        "subtasks": ", ".join(state.subtask_ids),
        "goal": state.goal,
    }
    for label, value in details.items():
        if value:
            click.echo(f"{label:<11}{_hanging(value, 11)}")
    for section, columns in _SECTIONS.items():
        if items := getattr(state, section):
            click.secho(f"\n{section.capitalize()}", bold=True)
            show(items, columns, as_json=False)


@tasks.command()
@task_argument
@json_option
@with_client
def history(client: Client, task: str, as_json: bool) -> None:
    """List a task's events, oldest first."""
    show(client.task(task).history(), EVENT_COLUMNS, as_json)


@tasks.command()
@task_argument
@click.option("--after", type=click.IntRange(min=0), default=0, help="Resume after this version.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")
@with_client
def watch(client: Client, task: str, after: int, as_json: bool) -> None:
    """Print a task's events, then each new one as it happens. Stop with Ctrl-C."""
    for event in client.task(task).watch(after):
        reason = f" ({event.reason})" if event.reason else ""
        line = (
            f"{event.version}  {event.time.astimezone():%H:%M:%S}  {event.author}  {event.kind}  {event.text}{reason}"
        )
        click.echo(as_json_text(event) if as_json else _hanging(line, 4))


def _hanging(text: str, indent: int) -> str:
    """Indents later lines, so that stored text cannot pass for a line of ours."""
    return printable(text).replace("\n", "\n" + " " * indent)


COMMANDS: list[click.Command] = [tasks]
