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

    FILE holds OpenAI or Anthropic messages as JSON or JSON Lines, or is a log of Claude Code or Codex; - reads
    standard input. It needs no server, model or network, and keeps nothing.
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


def _print(result: Trial) -> None:
    calls, total = result.calls, sum(result.spent.values())
    click.echo(_headline(result))
    click.echo(f"Messages: {result.messages:,} ({result.format} format). Model calls: {len(calls):,}.")
    click.echo("\nWhere the input tokens went, if every call sent the whole history:\n")
    kinds = list(result.spent.items())
    if len(kinds) > _KINDS_SHOWN:
        kinds[_KINDS_SHOWN - 1 :] = [("all else", sum(tokens for _, tokens in kinds[_KINDS_SHOWN - 1 :]))]
    width = max(len(f"{total:,}"), len("tokens"))
    rows = [{"content": printable(k), "tokens": f"{n:{width},}", "share": f"{n / total:5.0%}"} for k, n in kinds]
    show(rows, ("content", "tokens", "share"), as_json=False)

    def figures(sizes: list[int], reused: int, cost: int) -> list[int]:
        return [max(sizes), sum(size > result.budget for size in sizes), sum(sizes), sum(sizes) - reused, cost]

    before = figures(
        [call.whole_tokens for call in calls], sum(call.whole_tokens for call in calls[:-1]), result.whole_cost
    )
    after = figures([call.tokens for call in calls], sum(call.reused_tokens for call in calls), result.cost)
    names = (
        "largest request",
        f"calls over {result.budget:,}",
        "input tokens in all",
        "of which not cached",
        "cost with caching",
    )
    click.echo()
    rows = [
        {"": name, "whole history": f"{old:13,}", "with Tercet": f"{new:11,}"}
        for name, old, new in zip(names, before, after, strict=True)
    ]
    show(rows, ("", "whole history", "with Tercet"), as_json=False)
    compactions = sum(call.rewrite == "compaction" for call in calls)
    click.echo(
        f"\nCompactions: {compactions:,}. What Tercet cuts stays readable. --request prints the last request."
        "\nCounts are in o200k_base. The cost is in tokens at the list price, with a prompt cache that never expires:"
        "\na token costs 0.1 when it is read from the cache, and 1.25 when it is written to it."
    )


def _headline(result: Trial) -> str:
    percent = round(100 * (1 - result.cost / result.whole_cost))
    if percent < 0:
        return f"With caching, Tercet would have added {-percent}% to the input cost. Try a larger --budget."
    return f"With caching, Tercet would have saved {percent}% of the input cost."


COMMANDS = [trial]
