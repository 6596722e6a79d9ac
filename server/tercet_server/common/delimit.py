"""Wraps stored text so that a model sees where it came from, and it cannot pass for anything else."""

import html
import re

_TAG = re.compile(r"<(?=[\s/]*tercet)", re.IGNORECASE)


def delimited(name: str, text: str, **attributes: str) -> str:
    labels = "".join(f' {key}="{html.escape(one_line(value, 200))}"' for key, value in attributes.items() if value)
    return f"<tercet-{name}{labels}>\n{_TAG.sub('&lt;', text)}\n</tercet-{name}>"


def one_line(text: str, characters: int) -> str:
    line = " ".join(text[: 4 * characters].split())
    return line if len(line) <= characters else f"{line[: characters - 1]}…"


def bullet(text: str) -> str:
    """Later lines are indented, so that they cannot pass for another item or a heading."""
    return "- " + "\n  ".join(text.splitlines())
