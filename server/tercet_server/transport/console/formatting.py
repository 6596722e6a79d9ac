"""Filters and functions for the templates."""

import json
from collections.abc import Callable
from datetime import datetime
from typing import Any
from urllib.parse import urlencode

from flask import request

from tercet_server.audit.explanation import REWRITES
from tercet_server.transport.console.chart import stacked
from tercet_server.transport.console.links import id_url, transcript_url


def when(time: datetime) -> str:
    return f"{time.astimezone():%Y-%m-%d %H:%M:%S %Z}"


def time_zone() -> str:
    return f"{datetime.now().astimezone():%Z}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def here_with(value: str, name: str) -> str:
    """This page's URL with one argument changed."""
    arguments: dict[str, Any] = {**request.args, name: value}
    return f"{request.path}?{urlencode(arguments)}"


def is_filtered() -> bool:
    return any(value.strip() for name, value in request.args.items() if name not in ("page", "space"))


FILTERS: dict[str, Callable[..., Any]] = {
    "when": when,
    "number": "{:,}".format,
    "percent": lambda share: f"{round(100 * share)}%",
    "counted": counted,
    "link": id_url,
    "here_with": here_with,
    "why_rewritten": REWRITES.get,
    "as_text": lambda value: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False),
}
FUNCTIONS: dict[str, Callable[..., Any]] = {
    function.__name__: function for function in (is_filtered, stacked, time_zone, transcript_url)
}
