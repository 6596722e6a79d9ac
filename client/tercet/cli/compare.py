"""`tercet compare`."""

from pathlib import Path

import click

from tercet.cli.options import json_option
from tercet.cli.output import as_json_text, show
from tercet.cli.progress import progress_bar
from tercet.errors import InvalidInput
from tercet.extras import needs


@click.command()
@click.argument("files", nargs=-1, required=True, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--budget", type=click.IntRange(min=1), default=16_000, show_default=True, help="Tokens for one call.")
@json_option
def compare(files: tuple[Path, ...], budget: int, as_json: bool) -> None:
    """Compare Tercet with clearing old tool results.

    Each of FILES is one saved conversation, of any kind that `tercet try` reads. It needs no server, model or network,
    and keeps nothing.
    """
    with needs("proxy"):
        from tercet_server.trial import comparison, reading

    scores: dict[str, comparison.Score] = {}
    for file in files:
        try:
            with progress_bar("Model calls") as progress:
                comparison.add_scores(scores, reading.read(file.read_bytes()), budget, progress)
        except InvalidInput as error:
            raise InvalidInput(f"{file}: {error}") from None
    if not scores:
        raise InvalidInput(f"No history is larger than {budget:,} tokens, so nothing is cut. Try a smaller --budget.")
    if as_json:
        click.echo(as_json_text(scores, indent=2))
        return
    rows = [
        {
            "method": method,
            "cost of a call": f"{score.cost / score.calls:,.0f}",
            "needed values kept": f"{score.values_kept:,} of {score.values_needed:,}",
        }
        for method, score in scores.items()
    ]
    show(rows, list(rows[0]), as_json=False)
    click.echo(
        f"\nModel calls whose history is larger than {budget:,} tokens: {scores['Tercet'].calls:,}."
        "\nThe cost is in input tokens at the list price. A token read from the cache costs 0.1, and any other 1.25."
        "\nA needed value is an id, path or number from the history that the model's next tool call used."
    )


COMMANDS = [compare]
