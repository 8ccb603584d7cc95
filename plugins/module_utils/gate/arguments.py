"""Turn the modules' arguments into a request, and refuse those that make no sense."""

from __future__ import annotations

import re
import shlex
from typing import Any

from .. import versions
from ..gpu.smi import bus_id
from ..probe.session import Options
from .baseline import BaselineError, load_baseline
from .check import Request
from .site import SiteChecks

MOST_RANKS = 256
MOST_SECONDS = 86400


class ArgumentError(Exception):
    pass


def probe_arguments() -> dict[str, dict[str, Any]]:
    """The options of the `probe` documentation fragment."""
    return {
        "python": {"type": "str", "default": "python3"},
        "user": {"type": "str"},
        "devices": {"type": "list", "elements": "str", "default": []},
        "simulate": {"type": "bool", "default": False},
        "simulate_bug": {"type": "bool", "default": False},
        "timeout": {"type": "int", "default": 300},
    }


def require_range(params: dict[str, Any], name: str, least: int, most: int) -> None:
    if params.get(name) is not None and not least <= params[name] <= most:
        raise ArgumentError(f"{name} must be from {least} to {most}, not {params[name]}.")


def parse_devices(entries: list[str]) -> list[str]:
    words = [word for entry in entries for word in re.split(r"[\s,]+", str(entry)) if word]
    addresses = []
    for word in words:
        whole = word if word.count(":") > 1 else f"0000:{word}"  # as lspci prints it
        address = bus_id(whole) if re.fullmatch(r"\w{4,8}:\w\w:\w\w(\.[0-7])?", whole) else None
        if not address:
            raise ValueError(f'{word} is no PCI bus id. Write each device in quotes, as in "0000:07:00.0".')
        addresses.append(address)
    return list(dict.fromkeys(addresses))


def request_from(params: dict[str, Any], check_mode: bool) -> Request:
    require_range(params, "timeout", 1, MOST_SECONDS)
    require_range(params, "settle_timeout", 0, MOST_SECONDS)
    require_range(params, "ranks", 2 if params["simulate_bug"] else 1, MOST_RANKS)
    require_range(params, "expected_gpus", 0, MOST_RANKS)
    commands = params.get("commands") or []
    if not all((line or "").strip() for line in (params["python"], *commands)):
        raise ArgumentError("python and each of commands must be a command line, and one is empty.")
    health_check = (params.get("health_check_program") or "").strip()
    try:
        shlex.split(health_check)
    except ValueError as error:
        raise ArgumentError(f"health_check_program cannot be split into words: {error}.") from error
    try:
        target = versions.parse_target(params["expected_version"]) if params.get("expected_version") else None
        devices = parse_devices(params["devices"] or [])
        baseline = load_baseline(params.get("baseline"))
    except (ValueError, BaselineError) as error:
        raise ArgumentError(str(error)) from error
    options = Options(
        python=params["python"],
        user=params["user"],
        simulate=bool(params["simulate"] or params["simulate_bug"]),
        simulate_bug=bool(params["simulate_bug"]),
        timeout=params["timeout"],
        ranks=params.get("ranks"),
        devices=tuple(devices),
        check_mode=check_mode,
        eager=bool(params.get("eager")),
    )
    return Request(
        probe=options,
        scope=params.get("scope") or "full",
        expected_gpus=params.get("expected_gpus"),
        expected_version=target,
        baseline=baseline,
        settle_timeout=params.get("settle_timeout") or 0,
        site=SiteChecks(health_check or None, commands, params.get("dcgm_level") or 0),
    )
