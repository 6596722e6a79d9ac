"""`tercet sessions`: finding and reading sessions."""

from typing import TYPE_CHECKING, Any

import click

from tercet.cli.options import json_option, with_client
from tercet.cli.output import as_json_text, printable, show
from tercet.cli.times import TIME
from tercet.errors import InvalidInput, NotFound

if TYPE_CHECKING:
    from tercet import Client, Session
    from tercet.connection import Blocking

_PREVIEW = 200

session_argument = click.argument("session")


@click.group()
def sessions() -> None:
    """Find and read sessions. SESSION is an id or a name."""


@sessions.command("list")
@click.option("--agent", help="This agent's. An agent's token sees only its own.")
@click.option("--task", metavar="TASK", help="On this task.")
@click.option("--subject", help="About this person.")
@click.option("--since", type=TIME, help="Created at or after this time.")
@click.option("--until", type=TIME, help="Created before this time.")
@click.option("--limit", type=click.IntRange(min=1), default=100, show_default=True)
@json_option
@with_client
def find(client: "Client", as_json: bool, limit: int, **filters: Any) -> None:
    """List sessions, newest first."""
    found = client.find_sessions(limit=limit + 1, **filters)
    show(found[:limit], ("id", "agent", "name", "format", "task_id", "updated"), as_json)
    if len(found) > limit:
        click.echo("There are more; raise --limit.", err=True)


@sessions.command("show")
@session_argument
@click.option("--last", type=click.IntRange(min=1), metavar="N", help="Only the newest N messages.")
@json_option
@with_client
def show_log(client: "Client", session: str, last: int | None, as_json: bool) -> None:
    """Show the log, with the start of each message. --json gives the messages as they were sent."""
    opened, newest = _open(client, session), slice(-last if last else None, None)
    if as_json:
        click.echo(as_json_text(opened.messages(last), indent=2))
        return
    entries = [entry for entry in client.transcript(opened) if entry.kind == "message" and not entry.rewound]
    rows = [{**vars(entry), "ref": f"m{entry.number}", "text": _preview(entry.text)} for entry in entries[newest]]
    show(rows, ("ref", "time", "role", "text"), as_json)


@sessions.command()
@session_argument
@click.argument("ref")
@click.option("--phrase", help="Only the lines that hold this.")
@json_option
@with_client
def read(client: "Client", session: str, ref: str, phrase: str | None, as_json: bool) -> None:
    """Print the whole original behind a ref, such as m12."""
    original = _open(client, session).read(ref, phrase=phrase)
    if as_json:
        click.echo(as_json_text({"text": original.text, "media": original.media}))
        return
    click.echo(printable(original.replace("\r\n", "\n")))
    if original.media:
        click.echo("It also holds images or documents; --json gives them.", err=True)


@sessions.command()
@session_argument
@click.argument("query")
@click.option("--limit", type=click.IntRange(1, 100), default=10, show_default=True)
@json_option
@with_client
def search(client: "Client", session: str, query: str, limit: int, as_json: bool) -> None:
    """Search all that was ever in the log."""
    show(_open(client, session).search(query, limit), ("ref", "rewound", "text"), as_json)


@sessions.command("open-calls")
@session_argument
@json_option
@with_client
def open_calls(client: "Client", session: str, as_json: bool) -> None:
    """List the tool calls that have no result."""
    show(_open(client, session).open_calls(), ("id", "name", "ref", "arguments"), as_json)


@sessions.command()
@session_argument
@click.option("--limit", type=click.IntRange(min=1), default=100, show_default=True)
@json_option
@with_client
def contexts(client: "Client", session: str, limit: int, as_json: bool) -> None:
    """List the newest contexts. `tercet audit` replays and explains them."""
    found = client.find_contexts(session=_open(client, session), newest_first=True, limit=limit)
    show(found, ("id", "time", "tokens", "limit", "reused_tokens", "rewrite"), as_json)


def _open(client: "Client", given: str) -> "Session[Blocking]":
    """Unlike `Client.session`, this reaches other agents' sessions, and creates none for a mistyped name."""
    from tercet.sessions import Session
    from tercet.v1.sessions_pb2 import OpenSessionResponse

    found = client.find_sessions(name=given, limit=6) if given else []
    if len(found) > 1:
        choices = ", ".join(f"{session.id} ({session.agent})" for session in found[:5])
        raise InvalidInput(f"Several agents have a session of that name; give an id: {choices}.")
    if not found and not (given.startswith("ses_") and given.isascii()):
        raise NotFound(f"There is no session named {given!r}; `tercet sessions list` shows those that you can see.")
    return Session(client._connection, given, OpenSessionResponse(id=found[0].id if found else given))


def _preview(text: str) -> str:
    start = " ".join(text[:_PREVIEW].split())
    return f"{start}..." if len(text) > _PREVIEW else start


COMMANDS = [sessions]
