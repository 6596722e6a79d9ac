"""Times and versions as people type them."""

import re
from datetime import UTC, date, datetime, timedelta
from typing import Any

import click

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_AGE = re.compile(r"(\d+) ?([smhdw]|(?:sec|second|min|minute|hour|day|week)s?)(?: ago)?")


class _Time(click.ParamType):  # type: ignore[type-arg]  # generic only in recent releases
    name = "time"
    spans_lie_ahead = False

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        text = " ".join(str(value).lower().split())
        try:
            if age := _AGE.fullmatch("0s" if text == "now" else text):
                span = timedelta(**{_UNITS[age[2][0]]: int(age[1])})
                ahead = self.spans_lie_ahead and not text.endswith("ago")
                return datetime.now(UTC) + (span if ahead else -span)
            text = re.sub(r"^(?=\d\d?:)", "today ", text)
            text = re.sub(r"^(today|yesterday)", lambda m: str(date.today() - timedelta(m[1] == "yesterday")), text)
            text = re.sub(r" (\d:)", r" 0\1", text)
            # Only year-first dates are taken: 03/04/2027 is March to some and April to others.
            text = re.sub(r"^(\d{4})[/.-](\d\d?)[/.-](\d\d?)", lambda m: f"{m[1]}-{m[2]:0>2}-{m[3]:0>2}", text.upper())
            return datetime.fromisoformat(re.sub(r" ?(Z|UTC)$", "+00:00", text)).astimezone()
        except ValueError, OverflowError:
            self.fail(
                f"{value!r} is not a time. Put the year first, as in 2027-01-31 or '2027-01-31 14:05' "
                "(local, unless it ends in Z or an offset), or give 14:05, yesterday or a span such as 30m or 7d.",
                param,
                ctx,
            )


class _Expiry(_Time):
    spans_lie_ahead = True


class _VersionOrTime(_Time):
    name = "version|time"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        version = re.fullmatch(r"v?(\d{1,18})", str(value).strip().lower())
        return int(version[1]) if version else super().convert(value, param, ctx)


TIME, EXPIRY, VERSION_OR_TIME = _Time(), _Expiry(), _VersionOrTime()
