"""The options that the `tercet notes` commands share."""

import contextlib
import functools
import json
import re
from collections.abc import Callable, Sequence
from typing import Any

import click

from tercet.cli.times import EXPIRY, TIME

_OPERATORS = {">=": "gte", "<=": "lte", ">": "gt", "<": "lt"}


def _metadata(_: click.Context, option: click.Parameter, pairs: Sequence[str]) -> dict[str, Any] | None:
    """A value is JSON where it can be, so `year=2024` is a number and `year='"2024"'` a string."""
    found: dict[str, Any] = {}
    for pair in pairs:
        if not (match := re.fullmatch(r"([^<>=]+)(=|[<>]=?)(.*)", pair, re.DOTALL)):
            raise click.BadParameter("write it as NAME=VALUE")
        name, sign, value = match[1].strip(), match[2], match[3].strip()
        with contextlib.suppress(ValueError):
            value = json.loads(value)
        if sign != "=" and option.name != "where":
            raise click.BadParameter("write it as NAME=VALUE")
        if name in found and (sign == "=" or not isinstance(found[name], dict)):
            raise click.BadParameter(f"{name} is given twice")
        found[name] = value if sign == "=" else {**found.get(name, {}), _OPERATORS[sign]: value}
    return found or None


def with_filter(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the filter's options, and passes those that were given as `where`."""

    @click.option("--where", multiple=True, callback=_metadata, help="Metadata: NAME=VALUE, NAME>=VALUE, NAME<VALUE...")
    @click.option("--source-prefix", help="Only notes whose source starts so.")
    @click.option("--key", help="Only notes with this key.")
    @click.option("--subject", help="Only notes about this person.")
    @click.option("--author", help="Only notes by this agent.")
    @click.option("--since", type=TIME, help="From this date or time on.")
    @click.option("--until", type=TIME, help="Before this date or time.")
    @click.option("--only-pinned", is_flag=True, help="Only pinned notes.")
    @functools.wraps(command)
    def filtered(*arguments: Any, where: Any, **options: Any) -> None:
        given = {name: options.pop(name) for name in ("source_prefix", "key", "subject", "author", "since", "until")}
        given |= {"metadata": where, "pinned": options.pop("only_pinned") or None}
        command(*arguments, where={name: value for name, value in given.items() if value is not None}, **options)

    return filtered


encoding_option = click.option(
    "--encoding", default="utf-8", show_default=True, help="Of the text files, such as cp1251, gbk or utf-16."
)
space_option = click.option("--space", required=True)
meta_option = click.option(
    "--meta", "metadata", multiple=True, callback=_metadata, metavar="NAME=VALUE", help="Metadata."
)
expires_option = click.option(
    "--expires", "expires_at", type=EXPIRY, help="When recall ends: a date, or a span such as 30d."
)
