"""The `tercet tasks` commands that change a task. Each calls the SDK's method of the same name."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click
from click import argument, option

from tercet.cli.options import json_option, with_client
from tercet.cli.output import as_json_text
from tercet.task_records import CRITERION_STATUSES, PRIORITIES, STEP_STATUSES

if TYPE_CHECKING:
    from tercet import Client

task_argument = argument("task")
reason_option = option("--reason", default="", help="Why, for the record.")

_if_version = option("--if-version", type=int, help="Fail unless the task is at this version.")
_ref = option("--ref", default="", help="A message that shows it, as SESSION_ID:m12.")


def print_id(id: str | None, as_json: bool) -> None:
    if as_json:
        click.echo(as_json_text({"id": id} if id else {}))
    elif id:
        click.echo(id)


def _one_of(*choices: str) -> Any:
    return click.Choice(choices, case_sensitive=False)


def _command(method: str, summary: str, *parameters: Callable[[Any], Any]) -> click.Command:
    def run(client: Client, task: str, if_version: int | None, as_json: bool, **arguments: Any) -> None:
        handle = client.task(task)
        result = getattr(handle if if_version is None else handle.if_version(if_version), method)(**arguments)
        if not isinstance(result, list):
            print_id(result, as_json)
        elif result or as_json:
            click.echo(as_json_text({"note_ids": result}) if as_json else "\n".join(result))

    command = with_client(run)
    for decorate in reversed((task_argument, *parameters, reason_option, _if_version, json_option)):
        command = decorate(command)
    return click.command(method.replace("_", "-"), help=summary)(command)


COMMANDS = [
    _command(
        "revise_goal",
        "Revise the goal.",
        argument("text", required=False),
        option("--summary-instructions", help="For an LLM summariser of the task's sessions."),
    ),
    _command("add_criterion", "Add an acceptance criterion, and print its id.", argument("text")),
    _command("reword_criterion", "Reword a criterion, which is then open.", argument("id"), argument("text")),
    _command(
        "mark_criterion",
        "Mark a criterion open, met or failed. Met needs evidence.",
        argument("id"),
        argument("status", type=_one_of(*CRITERION_STATUSES)),
        option("--evidence", default="", help="What was observed."),
        _ref,
    ),
    _command(
        "add_evidence", "Add evidence for a criterion.", argument("criterion"), argument("text", default=""), _ref
    ),
    _command(
        "add_constraint",
        "Add a constraint, and print its id.",
        argument("text"),
        option("--priority", type=_one_of(*PRIORITIES), default="high", show_default=True),
        option("--source", default="", help="Where the rule comes from."),
    ),
    _command(
        "set_priority",
        "Change a constraint's priority.",
        argument("id"),
        argument("priority", type=_one_of(*PRIORITIES)),
    ),
    _command("retire_constraint", "Retire a constraint.", argument("id")),
    _command(
        "add_step",
        "Add a step to the plan, and print its id.",
        argument("text"),
        option("--before", metavar="STEP", help="The step that it goes before."),
    ),
    _command(
        "claim_step",
        "Claim a step, or the first pending one, and print its id.",
        argument("id", required=False),
        option("--lapse-seconds", type=float, help="How long you may be silent. [default: 900]"),
    ),
    _command(
        "update_step",
        "Change a step's status, result or wording.",
        argument("id"),
        argument("status", type=_one_of(*STEP_STATUSES), required=False),
        option("--result", help="What came of it."),
        option("--text", help="New wording."),
    ),
    _command(
        "record_decision",
        "Record a decision, and print its id.",
        argument("text"),
        option("--rejected", multiple=True, help="An option that was ruled out. Repeatable."),
        option("--replaces", metavar="DECISION", help="A decision that no longer holds."),
    ),
    _command("set_fact", "Set a fact, superseding the key's old value.", argument("key"), argument("value")),
    _command(
        "set_status",
        "Block, cancel, fail or reopen a task.",
        argument("status", type=_one_of("open", "blocked", "failed", "cancelled")),
    ),
    _command(
        "complete",
        "Complete a task, and print the ids of any promoted notes.",
        option("--override", is_flag=True, help="Even though criteria are not met. Needs --reason."),
        option("--promote-to", metavar="SPACE", help="Store its decisions and facts as notes in this space."),
    ),
]
