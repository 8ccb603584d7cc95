"""Jinja2 for the report's templates, and how they write numbers."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import jinja2

from ...module_utils.times import ago, utc
from .names import ranges

NOT_MEASURED = "not measured"


def render(template: str, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=jinja2.select_autoescape(["html.j2"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(utc=utc, ago=ago, duration=duration, hours=hours, shown=shown, words=words)
    environment.filters.update(ranges=ranges)
    return environment.get_template(template).render(values)


def duration(seconds: int) -> str:
    minutes, seconds = divmod(max(seconds, 0), 60)
    parts = {"h": minutes // 60, "min": minutes % 60, "s": seconds if minutes < 60 else 0}
    return " ".join(f"{amount} {unit}" for unit, amount in parts.items() if amount) or "0 s"


def hours(seconds: int) -> str:
    amount = seconds / 3600
    if 0 < amount < 0.01:
        return "<0.01"
    return f"{amount:,.{0 if amount >= 100 or not amount else 1 if amount >= 1 else 2}f}"


def shown(value: object) -> str:
    if value is None:
        return NOT_MEASURED
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, float):
        return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
    return str(value)


def words(name: str) -> str:
    return name.replace("_", " ")
