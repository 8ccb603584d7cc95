"""Check a host's variables against the roles' argument specs, and bring each to one form."""

from __future__ import annotations

import difflib
import functools
import hashlib
import json
import re
from pathlib import Path
from typing import Any, Callable, Mapping

import yaml
from ansible.module_utils.common.arg_spec import ArgumentSpecValidator

from ...module_utils.gate.arguments import parse_devices
from ...module_utils.gate.site import DCGM_SECONDS
from ...module_utils.slurm.hostlist import expand
from ...module_utils.versions import parse_target
from .job_options import parse_job_options
from .shapes import as_mapping, as_text, as_words
from .times import parse_duration, parse_moment

ROLES = Path(__file__).resolve().parents[3] / "roles"
_PREFIXES = ("driver_update_", "gpu_check_")
# The playbooks work these out for themselves.
ROLE_ONLY = (
    "gpu_check_scope",
    "gpu_check_baseline",
    "gpu_check_expected_gpus",
    "gpu_check_expected_version",
    "gpu_check_health_check_program",
    "gpu_check_settle_timeout",
    "gpu_check_must_pass",
)
# They would hide jobs from us, change ours, or change how Slurm prints times.
_NOT_FOR_SLURM = re.compile(r"(SQUEUE|SBATCH|SCANCEL|SCONTROL)_.*|SLURM_CLUSTERS|SLURM_TIME_FORMAT|TZ|LC_ALL")
_LONGEST_DURATION = 86400
# They may change without making a preflight stale.
_PER_RUN = ("reset", "wait", "nodes", "slurm_name", "window_start", "window_end")


class SettingsError(Exception):
    pass


@functools.cache
def role_options(role: str) -> dict[str, dict[str, Any]]:
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    spec = yaml.load((ROLES / role / "meta/argument_specs.yml").read_bytes(), loader)
    return dict(spec["argument_specs"]["main"]["options"])


@functools.cache
def options() -> dict[str, dict[str, Any]]:
    """The playbooks' settings."""
    both = {**role_options("driver_update"), **role_options("gpu_check")}
    return {name: option for name, option in both.items() if name not in ROLE_ONLY}


def read_settings(variables: Mapping[str, Any], render: Callable[[Any], Any]) -> dict[str, Any]:
    """The settings under their names without the prefix, and what follows from them."""
    given = {name: render(variables[name]) for name in options() if name in variables}
    given = {name: value for name, value in given.items() if value is not None and value != ""}
    problems = _misspellings(variables)
    for name, value in list(given.items()):
        try:
            if name in _READERS:
                given[name] = _READERS[name](value)
            elif options()[name]["type"] == "list" and isinstance(value, str):
                given[name] = [value]  # Ansible would split it at commas
        except ValueError as error:
            problems.append(f"{name}: {error}")
            del given[name]
    checked = ArgumentSpecValidator(options()).validate(given)
    problems += checked.error_messages
    settings = {}
    for name, value in checked.validated_parameters.items():
        key = name.removeprefix(_PREFIXES[0]).removeprefix(_PREFIXES[1])
        try:
            settings[key] = value if value is None else _converter(key)(value)
        except (ValueError, TypeError) as error:
            problems.append(f"{name}: {error}")
    if problems:
        raise SettingsError("\n".join(problems))
    host = str(variables["inventory_hostname"])
    addresses = [host, str(render(variables.get("ansible_host", host)))]
    controllers = variables.get("groups", {}).get("slurm_controller") or [None]
    return _complete(json.loads(json.dumps(settings)), addresses, controllers[0])


def _complete(settings: dict[str, Any], addresses: list[str], controller: str | None) -> dict[str, Any]:
    short_names = [address.partition(".")[0] for address in addresses if not re.fullmatch(r"[0-9.]+", address)]
    lasting = {key: value for key, value in settings.items() if key not in _PER_RUN}
    simulate = settings["simulate"] or settings["simulate_bug"]
    checks = 3 + len(settings["commands"])  # an earlier run's probe, ours, Slurm's health check and the site's
    return {
        **settings,
        "host": addresses[0],
        "slurm_names": [settings["slurm_name"]] if settings["slurm_name"] else [*addresses, *short_names],
        "slurm_host": settings["slurm_host"] or controller,
        "asked_host": settings["slurm_host"] or controller or addresses[0],  # where check.yml asks Slurm
        "simulate": simulate,
        "site_install": bool(settings["install_tasks"]),
        "site_rollback": bool(settings["rollback_tasks"]),
        "site_after_reboot": bool(settings["after_reboot_tasks"]),
        "site_before_take": bool(settings["before_take_tasks"]),
        "probe_timeout": settings["timeout"],
        "check_seconds": settings["timeout"] * checks
        + settings["settle_timeout"]
        + 300
        + DCGM_SECONDS.get(settings["dcgm_level"], 0),
        "digest": hashlib.sha256(json.dumps(lasting, sort_keys=True).encode()).hexdigest()[:16],
    }


def _misspellings(variables: Mapping[str, Any]) -> list[str]:
    problems = []
    for name in variables:
        if name not in options() and name not in ROLE_ONLY and not name.startswith(("ansible_", "_")):
            ours = name.startswith(_PREFIXES)
            known = [*options(), *ROLE_ONLY] if ours else options()
            close = difflib.get_close_matches(name.lower(), known, 1, 0.6 if ours else 0.93)
            if ours or close:
                problems.append(f"{name} is not a variable of ours." + (f" Did you mean {close[0]}?" if close else ""))
    return problems


def _converter(key: str) -> Callable[[Any], Any]:
    if key.endswith("timeout") or key == "poll_interval":
        return _duration
    if key.endswith("_tasks"):
        return _task_file
    if key.startswith("max_"):
        return functools.partial(_budget, least=0 if key == "max_failures" else 1)
    converters: dict[str, Callable[[Any], Any]] = {
        "version": parse_target,
        "window_start": parse_moment,
        "window_end": parse_moment,
        "slot": _slot,
        "nodes": expand,
        "devices": parse_devices,
        "adoptable_reasons": _reasons,
        "state_dir": _absolute,
        "textfile_dir": _absolute,
        "report_dir": lambda path: str(Path(path).expanduser().absolute()),
    }
    return converters.get(key, lambda value: value)


def _duration(value: object) -> int:
    seconds = parse_duration(value)
    if not 1 <= seconds <= _LONGEST_DURATION:
        raise ValueError(f"{value} is not between 1s and 24h.")
    return seconds


def _slot(value: object) -> int:
    if str(value).strip().isdecimal():  # Slurm would read minutes, and Ansible seconds
        raise ValueError(f"{value} needs a unit, as in 45m or 1h.")
    return _duration(value)


def _budget(value: object, least: int) -> str:
    text = "".join(str(value).split())
    percentage = re.fullmatch(r"[0-9]{1,3}(\.[0-9]+)?%", text) and 0 < float(text[:-1]) <= 100
    if not percentage and not (re.fullmatch(r"[0-9]{1,6}", text) and int(text) >= least):
        raise ValueError(f"{value!r} is neither a count of nodes, from {least} up, nor a percentage like 10%.")
    return text


def _task_file(path: str) -> str:
    file = Path(path).expanduser().absolute()
    if not file.is_file():
        raise ValueError(f"there is no file {file}.")
    return str(file)


def _reasons(reasons: list[str]) -> list[str]:
    if not all(reason.strip() for reason in reasons):
        raise ValueError("an empty reason would adopt every drained node.")
    return [" ".join(reason.split()) for reason in reasons]


def _absolute(path: str) -> str:
    if not path.startswith("/"):
        raise ValueError(f"{path} is not an absolute path.")
    return path


def _environment(value: object) -> dict[str, str]:
    environment = {name: as_text(text) for name, text in as_mapping(value).items()}
    for name, text in environment.items():
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) or not text.isprintable():
            raise ValueError(f"{name}={text!r} cannot be in an environment.")
        if _NOT_FOR_SLURM.fullmatch(name):
            raise ValueError(
                f"{name} would change what Slurm's commands do or print. For sbatch, use driver_update_job_options."
            )
    return environment


_READERS: dict[str, Callable[[Any], Any]] = {
    "driver_update_job_options": parse_job_options,
    "driver_update_ignore_reservations": as_words,
    "driver_update_slurm_env": _environment,
}
