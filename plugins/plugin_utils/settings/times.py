"""The maintenance window, as people type it."""

from __future__ import annotations

import datetime as dt
import re
from dataclasses import dataclass

from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from .durations import WITH_UNITS, parse_duration

_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_TIME = re.compile(
    r"(?:(?P<weekday>(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*),? ?)?"
    r"(?:(?P<date>[0-9]{4}-[0-9]{2}-[0-9]{2})(?:T(?=[0-9])| |$))?"
    r"(?:(?P<hour>[0-9]{1,2})(?=:| ?[ap]m\b)"
    r"(?::(?P<minute>[0-9]{2})(?::(?P<second>[0-9]{2})(?:\.[0-9]+)?)?)? ?(?P<half>[ap]m\b)? ?)?"
    r"(?P<zone>[a-z+-]\S*)?",
    re.I | re.A,
)
_OFFSET = re.compile(r"(?:UTC|GMT)?([+-])([0-9]{1,2}):?([0-5][0-9])?")
_EXAMPLES = 'Write "06:00", "Sat 06:00 Europe/Berlin", 2027-03-01T06:00+01:00, now or 4h.'


@dataclass(frozen=True)
class _Span:
    """`4h`, `now` or `now+4h`."""

    seconds: int
    from_now: bool


@dataclass(frozen=True)
class _Time:
    """Without a date it comes every day, or every week."""

    date: dt.date | None
    weekday: int | None
    since_midnight: dt.timedelta
    zone: dt.tzinfo | None  # None is the controller's own

    def occurrences(self, around: int) -> list[int]:
        """Those before and after `around`, or the only one."""
        today = dt.datetime.fromtimestamp(around, self.zone).date()
        reach = 2 if self.weekday is None else 8
        near = (today + dt.timedelta(days) for days in range(-reach, reach + 1))
        days = [self.date] if self.date else [day for day in near if self.weekday in (None, day.weekday())]
        return [int((dt.datetime.combine(day, dt.time(), self.zone) + self.since_midnight).timestamp()) for day in days]


def parse_moment(value: object) -> str:
    """Check an end of the window, and give it as text."""
    if not isinstance(value, bool) and (isinstance(value, (int, float)) or str(value).strip().isdecimal()):
        raise ValueError(f"{value} is a bare number, which is also how YAML reads 22:00 without quotes. {_EXAMPLES}")
    text = value.isoformat() if isinstance(value, dt.date) else " ".join(str(value).split())
    _read(text)
    return text


def resolve_window(start: str | None, end: str | None, now: int) -> tuple[int | None, int | None]:
    """Times that repeat mean the window that is open now, or else the next one."""
    if not start or not end:
        return (_next(_read(start), now, now) if start else None), (_next(_read(end), now, now) if end else None)
    first, last = _read(start), _read(end)
    if isinstance(first, _Time) and not first.date:
        opens, closes = _repeating_window(first, last, now)
        if closes >= _next(first, opens, now):
            raise ValueError(
                f"A window from {start} to {end} opens again before it closes, so it is always open. "
                "Give the start a date."
            )
    else:
        opens = _next(first, now, now)
        closes = _next(last, opens, now)
    if closes <= opens:
        raise ValueError(f"The window ends ({end}) before it starts ({start}). A day with no time means its 00:00.")
    if _zone_is_in_doubt(first, last, opens):
        raise ValueError(
            f"Only one end of the window ({start} to {end}) has a time zone, and the controller is in another. "
            "Give both ends a zone."
        )
    return opens, closes


def require_lasting_window(start: str | None, end: str | None) -> None:
    """For a timer, whose passes each work the window out anew."""
    first, last = _read(start or "now"), _read(end) if end else None
    timer = "With driver_update_wait=false, a window that"
    if first.seconds if isinstance(first, _Span) else not first.date and not last:
        raise ValueError(
            f"{timer} starts at {start} would lie ahead of every pass. "
            "Give the start a date, or give a time of day and an end."
        )
    follows_the_pass = isinstance(first, _Span) or (isinstance(last, _Span) and last.from_now)
    if last and follows_the_pass and not (isinstance(last, _Time) and last.date):
        raise ValueError(
            f"{timer} ends at {end} would never close, since every pass would take the next such time. "
            'Give the end a date, or set driver_update_window_start to a time such as "22:00".'
        )


def _repeating_window(first: _Time, last: _Span | _Time, now: int) -> tuple[int, int]:
    if isinstance(last, _Span) and last.from_now:
        return _next(first, now, now), now + last.seconds
    if isinstance(last, _Time) and (last.date or last.weekday is not None):  # the last start before that day
        closes = _next(last, now, now)
        return max(opens for opens in first.occurrences(closes) if opens < closes), closes
    return next((opens, closes) for opens in first.occurrences(now) if (closes := _next(last, opens, now)) > now)


def _next(moment: _Span | _Time, after: int, now: int) -> int:
    if isinstance(moment, _Span):
        return (now if moment.from_now else after) + moment.seconds
    times = moment.occurrences(after)
    return next((time for time in times if time > after), times[-1])


def _zone_is_in_doubt(first: _Span | _Time, last: _Span | _Time, at: int) -> bool:
    """From 22:00 Asia/Tokyo to 06:00 hardly means 06:00 on the controller's clock."""
    zones = [moment.zone for moment in (first, last) if isinstance(moment, _Time)]
    clocks = {dt.datetime.fromtimestamp(at, zone).replace(tzinfo=None) for zone in zones}
    return None in zones and len(clocks) > 1


def _read(text: str) -> _Span | _Time:
    span = re.sub(r"^now ?(?=\+|$)", "", text, flags=re.I)
    if (text and not span) or WITH_UNITS.fullmatch(span):
        return _Span(parse_duration(span or 0), from_now=span != text)
    if re.fullmatch(r"(\D+ )?[0-9]{1,2}:[0-9]{2} ?- ?[0-9]{1,2}:[0-9]{2}( \S+)?", text):
        raise ValueError(
            f"{text!r} looks like both ends of the window. Give each end its own variable, and write an offset "
            "as in 22:00 UTC-06:00."
        )
    match = _TIME.fullmatch(text)
    if not match or not (match["hour"] or match["date"] or match["weekday"]):
        raise ValueError(f"{text!r} is not a time. {_EXAMPLES}")
    try:
        date = dt.date.fromisoformat(match["date"]) if match["date"] else None
        if date and not 1971 <= date.year < 3000:
            raise ValueError("the year is out of range")
        weekday, since_midnight = _weekday(match["weekday"], date), _since_midnight(match)
    except ValueError as error:
        raise ValueError(f"{text!r} is not a time: {error}. {_EXAMPLES}") from error
    return _Time(date, weekday, since_midnight, _zone(match["zone"] or ""))


def _weekday(name: str | None, date: dt.date | None) -> int | None:
    if not name:
        return None
    number = next((number for number, whole in enumerate(_WEEKDAYS) if whole.startswith(name.lower())), None)
    if number is None:
        raise ValueError(f"{name} is no day of the week")
    if date and date.weekday() != number:
        raise ValueError(f"{date} is a {_WEEKDAYS[date.weekday()].title()}")
    return number


def _since_midnight(match: re.Match[str]) -> dt.timedelta:
    hour, minute, second = (int(match[part] or 0) for part in ("hour", "minute", "second"))
    if match["half"]:
        if not 1 <= hour <= 12:
            raise ValueError(f"there is no {hour} {match['half']}")
        hour = hour % 12 + (12 if match["half"].lower() == "pm" else 0)
    if (hour, minute, second) > (24, 0, 0) or max(minute, second) > 59:
        raise ValueError("a day runs from 00:00 to 24:00")
    return dt.timedelta(hours=hour, minutes=minute, seconds=second)


def _zone(name: str) -> dt.tzinfo | None:
    if not name:
        return None
    if name.upper() in ("Z", "UTC", "GMT"):
        return dt.timezone.utc
    try:
        offset = _OFFSET.fullmatch(name)
        if offset:
            span = dt.timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0))
            return dt.timezone(span if offset[1] == "+" else -span)
        if "/" in name:  # an abbreviation is ambiguous: EST names a zone without summer time, and CST three zones
            return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        pass
    raise ValueError(f"{name!r} is not a time zone. Use a name like Europe/Berlin, an offset like +01:00, or UTC.")
