"""`tercet try`."""

import json
from typing import IO, TYPE_CHECKING

import click

from tercet.cli.options import json_option
from tercet.cli.output import as_json_text, printable, show
from tercet.cli.progress import progress_bar
from tercet.extras import needs

if TYPE_CHECKING:
    from tercet_server.trial.replay import Trial

_KINDS_SHOWN = 10


@click.command("try")
@click.argument("file", type=click.File("rb"))
@click.option("--budget", type=click.IntRange(min=1), default=16_000, show_default=True, help="Tokens for one call.")
@click.option(
    "--format",
    type=click.Choice(["openai", "responses", "anthropic"], case_sensitive=False),
    help="The messages' format. [default: detected]",
)
@click.option("--conversation", type=click.IntRange(min=1), metavar="N", help="Which one, if the file holds several.")
@click.option("--request", "whole", is_flag=True, help="Print the last request that Tercet would have sent, as JSON.")
@json_option
def trial(
    file: IO[bytes], budget: int, format: str | None, conversation: int | None, whole: bool, as_json: bool
) -> None:
    """Show what Tercet would have saved on a conversation.

    FILE holds OpenAI or Anthropic messages as JSON or JSON Lines, or is a Claude Code log; - reads standard input.
    It needs no server, model or network, and keeps nothing.
    """
    with needs("server"):
        from tercet_server.trial import reading, replay

    saved = reading.read(file.read(), format, conversation)
    with progress_bar("Model calls") as progress:
        result = replay.replay(saved, budget, progress)
    request = json.loads(result.last_request_json)
    if whole:
        click.echo(as_json_text(request, indent=2))
    elif as_json:
        fields = {name: value for name, value in vars(result).items() if name != "last_request_json"}
        click.echo(as_json_text(fields | {"last_request": request}, indent=2))
    else:
        _print(result)


def _print(result: "Trial") -> None:
    calls, total = result.calls, sum(result.spent.values())
    click.echo(f"Messages: {result.messages:,} ({result.format} format). Model calls: {len(calls):,}.")
    click.echo("\nWhere the input tokens went, if every call sent the whole history:\n")
    kinds = list(result.spent.items())
    if len(kinds) > _KINDS_SHOWN:
        kinds[_KINDS_SHOWN - 1 :] = [("all else", sum(tokens for _, tokens in kinds[_KINDS_SHOWN - 1 :]))]
    width = max(len(f"{total:,}"), len("tokens"))
    rows = [{"content": printable(k), "tokens": f"{n:{width},}", "share": f"{n / total:5.0%}"} for k, n in kinds]
    show(rows, ("content", "tokens", "share"), as_json=False)

    def figures(sizes: list[int], reused: int) -> list[int]:
        return [max(sizes), sum(size > result.budget for size in sizes), sum(sizes), sum(sizes) - reused]

    before = figures([call.whole_tokens for call in calls], sum(call.whole_tokens for call in calls[:-1]))
    after = figures([call.tokens for call in calls], sum(call.reused_tokens for call in calls))
    names = ("largest request", f"calls over {result.budget:,}", "input tokens in all", "of which not cached")
    click.echo()
    rows = [
        {"": name, "whole history": f"{old:13,}", "with Tercet": f"{new:11,}"}
        for name, old, new in zip(names, before, after, strict=True)
    ]
    show(rows, ("", "whole history", "with Tercet"), as_json=False)
    saved, compactions = max(0, 1 - after[2] / total), sum(call.rewrite == "compaction" for call in calls)
    click.echo(
        f"\nTercet would have sent {saved:.0%} fewer tokens. Compactions: {compactions:,}. What it cuts stays readable."
        "\nCounts are in o200k_base, and assume a perfect prompt cache. --request prints the last request."
    )


COMMANDS = [trial]
