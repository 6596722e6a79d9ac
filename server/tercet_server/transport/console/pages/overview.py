"""Tokens sent and saved in a period."""

from datetime import date, datetime, time, timedelta

from flask import render_template

from tercet.errors import InvalidInput
from tercet_server.audit.overview import OverviewFilter
from tercet_server.transport.console.pages.common import backend, blueprint, caller, given


@blueprint.get("/overview")
def overview() -> str:
    """The period is from the day `first` to the day `last`, both included. By default it is the last seven days."""
    try:
        last = date.fromisoformat(text) if (text := given("last")) else date.today()
        first = date.fromisoformat(text) if (text := given("first")) else last - timedelta(days=6)
        since, until = (datetime.combine(day, time()).astimezone() for day in (first, last + timedelta(days=1)))
    except ValueError, OverflowError:
        raise InvalidInput("Write each day with the year first, as in 2027-01-31.") from None
    found = backend().audit.overview(caller(), OverviewFilter(since, until, given("agent")))
    return render_template("overview.html", overview=found, first=first, last=last)
