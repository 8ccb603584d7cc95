"""Times as people read them: always with the day, the year and the zone."""

from __future__ import annotations

import time

_DAY = "%a %Y-%m-%d"


def utc(moment: float, seconds: bool = False) -> str:
    return " ".join(utc_parts(moment, seconds))


def utc_parts(moment: float, seconds: bool = False) -> tuple[str, str]:
    then = time.gmtime(moment)
    return time.strftime(_DAY, then), time.strftime("%H:%M:%S UTC" if seconds else "%H:%M UTC", then)


def local(moment: float) -> str:
    """In this machine's zone. That is given as an offset, since CST and IST each name three zones."""
    offset = time.localtime(moment).tm_gmtoff
    hours, minutes = divmod(abs(offset) // 60, 60)
    return utc(moment + offset) + (f"{'-' if offset < 0 else '+'}{hours:02}:{minutes:02}" if offset else "")


def ago(moment: int | None, now: int) -> str:
    if moment is None:
        return "at an unknown time"
    minutes = max(now - moment, 0) // 60
    if minutes >= 2 * 1440:
        return f"{minutes // 1440} days ago"
    return f"{minutes // 60} h ago" if minutes >= 120 else f"{minutes} min ago"
