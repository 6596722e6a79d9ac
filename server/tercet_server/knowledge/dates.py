"""Finds the period that a question is about, such as "last March" or "two weeks ago".

dateparser supplies each language's words and reads the phrases. Its own search is not used, because it takes "we" for
Wednesday and "May I" for a month.
"""

import functools
import itertools
from datetime import UTC, datetime
from typing import NamedTuple

import regex
from dateutil.relativedelta import relativedelta

from tercet.errors import InvalidInput

_LANGUAGES = ("en", "de", "es", "fr", "it", "pt", "nl", "ru", "zh", "ja")
_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_MAX_PHRASES = 8
_UNITS = "day|week|month|year"
_YEAR = r"(?:19|20)\d\d"
_DAY = r"[0-3]?\d(?:st|nd|rd|th|\.)?"
_PREPOSITION = r"\b(?:in|im|en|em|nel|в|during|since|last|this|of|from)\s+"
_NUMBER = r"\d+|an?|one|two|three|four|five|six|seven|eight|nine|ten"
_LENGTHS = {
    "day": relativedelta(days=1),
    "week": relativedelta(weeks=1),
    "month": relativedelta(months=1),
    "year": relativedelta(years=1),
}


class Period(NamedTuple):
    since: datetime
    until: datetime

    def holds(self, time: datetime) -> bool:
        return self.since <= time < self.until


_ALL_TIME = Period(datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC))


def period_in(text: str, now: datetime) -> Period | None:
    """The span of all the dates in the text, in UTC. A date with no year lies in the past."""
    text = text.lower()
    in_english, pattern = _vocabulary()
    stated_year = next(iter(regex.findall(rf"\b{_YEAR}\b", text)), "")
    periods = []
    for found in itertools.islice(pattern.finditer(text), _MAX_PHRASES):
        phrase = found["english"] or in_english.get(found["relative"]) or found["year"] or ""
        if found["month"]:
            if len(found["month"]) < 4 and found["month"].isascii() and found[0] == found["month"]:
                continue  # A bare "may" is more often a verb.
            phrase = f"{(found['day'] or '').rstrip('.')} {in_english[found['month']]} {found['year'] or stated_year}"
        elif found["number"]:  # as Chinese and Japanese write a date
            phrase = f"{found['day'] or ''} {_MONTHS[int(found['number']) - 1]} {found['year'] or ''}"
        if period := _parsed(phrase, now):
            goes_on = "since" in (*text[: found.start()].split()[-1:], found[0].split()[0])
            periods.append(period._replace(until=now) if goes_on else period)
    return Period(min(p.since for p in periods), max(p.until for p in periods)) if periods else None


def period_between(since: str, until: str, now: datetime) -> Period | None:
    """From the start of the first date to the end of the second. Either may be blank."""
    if not (since.strip() or until.strip()):
        return None
    bounds = []
    for text in (since, until):
        period = (period_in(text, now) or _parsed(text[:100], now)) if text.strip() else _ALL_TIME
        if period is None:
            raise InvalidInput(f"{text[:60]!r} is not a date; write it as 2030-01-31.")
        bounds.append(period)
    return Period(bounds[0].since, bounds[1].until)


def _parsed(phrase: str, now: datetime) -> Period | None:
    from dateparser.date import DateDataParser

    settings = {
        "RELATIVE_BASE": now.astimezone(UTC).replace(tzinfo=None),
        "PREFER_DATES_FROM": "past",
        "TIMEZONE": "UTC",
    }
    parsed = DateDataParser(["en"], settings=settings).get_date_data(phrase)
    if parsed.date_obj is None or parsed.period not in _LENGTHS or not 1900 < parsed.date_obj.year < 2100:
        return None
    day = datetime(parsed.date_obj.year, parsed.date_obj.month, parsed.date_obj.day, tzinfo=UTC)
    starts = {
        "day": day,
        "week": day - relativedelta(days=day.weekday()),
        "month": day.replace(day=1),
        "year": day.replace(month=1, day=1),
    }
    return Period(starts[parsed.period], starts[parsed.period] + _LENGTHS[parsed.period])


@functools.cache
def _vocabulary() -> tuple[dict[str, str], regex.Pattern[str]]:
    """Each language's words for dates with their English, and a pattern that finds the phrases that they make."""
    from dateparser.languages.loader import LocaleDataLoader

    months: dict[str, str] = {}
    relative: dict[str, str] = {}
    for language in reversed(_LANGUAGES):
        words = LocaleDataLoader().get_locale(language).info
        for month in _MONTHS:
            names = [name.lower() for name in words[month] if name.isalpha()]
            shortest = min(4, max(map(len, names), default=0))  # Abbreviations such as "mar" and "ago" are also words.
            months |= {name: month for name in names if len(name) >= shortest}
            if language == "ru":  # "In March" has an ending that dateparser does not list.
                months |= {f"{name[:-1]}е": month for name in names if name[-1] in "ая"}
        for weekday in _WEEKDAYS:
            relative[max(words[weekday], key=len).lower()] = weekday
        for english, phrases in words["relative-type"].items():
            if regex.search(rf"\b(?:{_UNITS})\b", english):
                relative |= {phrase.lower(): english for phrase in phrases if len(phrase) > 3 or not phrase.isascii()}
    edge = r"(?:\b|(?<=[\p{Han}\p{Hiragana}])|(?=[\p{Han}\p{Hiragana}]))"
    phrases = (
        rf"\b(?P<english>{_YEAR}-\d\d-\d\d|(?:{_NUMBER}) (?:{_UNITS})s? ago)\b",
        rf"(?:(?P<year>{_YEAR})年)?(?P<number>1[0-2]|0?[1-9])月(?:(?P<day>\d\d?)[日号])?",
        rf"(?:{_PREPOSITION})?(?:\b(?P<day>{_DAY})\s+(?:of |de )?)?{edge}(?P<month>\L<months>){edge}"
        rf"(?:\s+(?P<day>{_DAY})(?!\d))?(?:,?\s+(?:de )?(?P<year>{_YEAR}))?",
        rf"{edge}(?P<relative>\L<relative>){edge}",
        rf"{_PREPOSITION}(?P<year>{_YEAR})\b(?!-)|(?P<year>{_YEAR})年",
    )
    return months | relative, regex.compile("|".join(phrases), months=list(months), relative=list(relative))
