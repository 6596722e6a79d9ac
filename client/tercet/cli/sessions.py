"""`tercet sessions`: finding and reading sessions."""

import re
from typing import TYPE_CHECKING, Any

import click

from tercet.audit_records import SessionSummary
from tercet.cli.listing import listing, since_option, subject_option, task_option, until_option
from tercet.cli.options import json_option, with_client
from tercet.cli.output import as_json_text, printable, show
from tercet.errors import InvalidInput, NotFound

if TYPE_CHECKING:
    from tercet import Client
    from tercet.connection import SyncTransport
    from tercet.session_reader import SessionReader

_PREVIEW = 200
_ID = re.compile(r"ses_[0-9a-z]{13}")

session_argument = click.argument("session")


@click.group()
def sessions() -> None:
    """Find and read sessions. SESSION is an id or a name."""


@sessions.command("list")
@click.option("--agent", help="This agent's. An agent's token sees only its own.")
@click.option("--name", help="With this name.")
@task_option
@subject_option
@since_option
@until_option
@with_client
@listing(SessionSummary, "id", "agent", "name", "format", "task_id", "entries", "updated", "erasure")
def find_sessions(client: Client, **filters: Any) -> list[SessionSummary]:
    """List sessions by their creation, newest first."""
    return client.find_sessions(**filters)


@sessions.command("show")
@session_argument
@click.option("--last", type=click.IntRange(min=1), metavar="N", help="Only the newest N messages.")
@json_option
@with_client
def show_log(client: Client, session: str, last: int | None, as_json: bool) -> None:
    """Show the log, with the start of each message. --json gives the messages as they were sent."""
    opened, newest = _open(client, session), slice(-last if last else None, None)
    if as_json:
        click.echo(as_json_text(opened.messages(last), indent=2))
        return
    after = min((message.number - 1 for message in opened.log(last=last)), default=0) if last else 0
    entries = [
        entry for entry in client.transcript(opened, after=after) if entry.kind == "message" and not entry.rewound
    ]
    rows = [{**vars(entry), "ref": f"m{entry.number}", "text": _preview(entry.text)} for entry in entries[newest]]
    show(rows, ("ref", "time", "role", "text"), as_json)


@sessions.command()
@session_argument
@click.argument("ref")
@click.option("--phrase", help="Only the lines that hold this.")
@json_option
@with_client
def read(client: Client, session: str, ref: str, phrase: str | None, as_json: bool) -> None:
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
def search(client: Client, session: str, query: str, limit: int, as_json: bool) -> None:
    """Search all that was ever in the log."""
    show(_open(client, session).search(query, limit), ("ref", "rewound", "text"), as_json)


@sessions.command("open-calls")
@session_argument
@json_option
@with_client
def open_calls(client: Client, session: str, as_json: bool) -> None:
    """List the tool calls that have no result."""
    show(_open(client, session).open_calls(), ("id", "name", "ref", "arguments"), as_json)


@sessions.command()
@session_argument
@click.option("--limit", type=click.IntRange(min=1), default=100, show_default=True)
@json_option
@with_client
def contexts(client: Client, session: str, limit: int, as_json: bool) -> None:
    """List the newest contexts. `tercet audit` replays and explains them."""
    found = client.find_contexts(session=session_id(client, session), newest_first=True, limit=limit)
    show(found, ("id", "time", "tokens", "limit", "reused_tokens", "rewrite"), as_json)


@click.command("search")
@click.argument("query")
@click.option("--agent", help="In this agent's sessions. An agent's token searches only its own.")
@task_option
@subject_option
@since_option
@until_option
@click.option("--limit", type=click.IntRange(1, 100), default=10, show_default=True)
@json_option
@with_client
def search_all(client: Client, query: str, as_json: bool, **filters: Any) -> None:
    """Search the messages of all sessions. `tercet sessions read` opens a hit."""
    hits = client.search(query, **filters)
    rows = [vars(hit) | {"text": " ".join(hit.text.split())} for hit in hits]
    show(hits if as_json else rows, ("session_id", "ref", "time", "subject", "role", "text"), as_json)


def session_id(client: Client, given: str, agent: str | None = None) -> str:
    """The id of the session with this id or name. An id comes first, so no session's name can stand in for it."""
    if _ID.fullmatch(given):
        return given
    found = client.find_sessions(name=given, agent=agent, limit=5) if given else []
    if len(found) > 1:
        choices = ", ".join(f"{session.id} ({session.agent})" for session in found)
        raise InvalidInput(f"Several agents have a session of that name; give an id: {choices}.")
    if not found:
        raise NotFound(f"There is no session named {given[:60]!r}; `tercet sessions list` shows those you can see.")
    return found[0].id


def _open(client: Client, given: str) -> SessionReader[SyncTransport]:
    """Unlike `Client.session`, this reaches other agents' sessions, and creates none for a mistyped name."""
    from tercet.session_reader import SessionReader

    return SessionReader(client._connection, session_id(client, given))


def _preview(text: str) -> str:
    start = " ".join(text[:_PREVIEW].split())
    return f"{start}..." if len(text) > _PREVIEW else start


COMMANDS = [sessions, search_all]
