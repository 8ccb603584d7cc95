"""A host's variables, checked against the roles' argument specs."""

from __future__ import annotations

import difflib
import functools
import hashlib
import json
import re
from pathlib import Path
from typing import Any, Callable, Iterable, Iterator, Mapping, Sequence

import yaml

from ...module_utils.gate.site import DCGM_SECONDS
from ...module_utils.rollout.model import PREVIOUS, RUNNING
from .command_line import extra_vars_problems, limit_problems, names_given
from .shapes import unwrapped
from .values import read_value

ROLES = Path(__file__).resolve().parents[3] / "roles"
LONE_ROLES = ("gpu_check", "nvidia_driver", "slurm_eager")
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
# The playbooks ignore each of the first, and whoever types it on their command line means the second.
_TWINS = {
    "slurm_eager_state": "driver_update_eager",
    "slurm_eager_conf": "driver_update_slurm_conf",
    **{f"nvidia_driver_{key}": f"driver_update_{key}" for key in ("version", "kernel", "source", "flavour", "modules")},
}
# They may change without making a preflight stale.
_PER_RUN = ("reset", "wait", "nodes", "slurm_name", "hardware_changed", "window_start", "window_end")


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


def read_settings(
    variables: Mapping[str, Any], render: Callable[[Any], Any], extra_vars: Sequence[str] = ()
) -> dict[str, Any]:
    """The settings under their names without the prefix, and what follows from them."""
    _refuse([*_command_line_problems(variables, extra_vars, _PREFIXES), *_twins(names_given(extra_vars))])
    settings = _read_all(options(), variables, render, _misspellings(variables, options(), _PREFIXES))
    _refuse(_contradictions(settings))
    host = str(variables["inventory_hostname"])
    addresses = [host, str(render(variables.get("ansible_host", host)))]
    controllers = variables.get("groups", {}).get("slurm_controller") or [None]
    settings["purpose"] = variables.get("_driver_update_purpose", "update")
    _refuse(_wrong_calls(settings, names_given(extra_vars), variables.get("ansible_limit")))
    if settings["purpose"] != "update":  # the inventory's are for the update
        settings.update(version=None, kernel=None)
    return _complete(json.loads(json.dumps(settings)), addresses, controllers[0])


def check_role(
    role: str, variables: Mapping[str, Any], render: Callable[[Any], Any], extra_vars: Sequence[str] = ()
) -> None:
    """For a role that stands alone. Its play may have names of its own that begin like the role's."""
    _refuse(_command_line_problems(variables, extra_vars, (f"{role}_",)))
    _read_all(role_options(role), variables, render, _misspellings(variables, role_options(role), ()))


def read_setting(name: str, value: object) -> Any:
    role = next((role for role in ("driver_update", *LONE_ROLES) if name in role_options(role)), None)
    if not role:
        raise SettingsError(f"{name} is not a variable of ours.")
    if name == "nvidia_driver_version" and unwrapped(value) == PREVIOUS:  # the playbooks have rollback.yml for that
        return PREVIOUS
    try:
        return read_value(_key(name), role_options(role)[name], unwrapped(value))
    except ValueError as error:
        raise SettingsError(f"{name}: {error}") from error


def _key(name: str) -> str:
    return name.split("_", 2)[2]


def _read_all(
    specs: Mapping[str, Any], variables: Mapping[str, Any], render: Callable[[Any], Any], problems: Iterable[str]
) -> dict[str, Any]:
    given = render({name: variables[name] for name in specs if name in variables})
    settings, problems = {}, list(problems)
    for name, option in specs.items():
        try:
            settings[_key(name)] = read_setting(name, given.get(name, option.get("default")))
        except SettingsError as error:
            problems.append(str(error))
    _refuse(problems)
    return settings


def _refuse(problems: Iterable[str]) -> None:
    text = "\n".join(problems)
    if text:
        raise SettingsError(text)


def _command_line_problems(
    variables: Mapping[str, Any], extra_vars: Sequence[str], prefixes: tuple[str, ...]
) -> list[str]:
    return [*limit_problems(variables.get("ansible_limit")), *extra_vars_problems(extra_vars, prefixes)]


def _twins(typed: set[str]) -> Iterator[str]:
    for name, meant in _TWINS.items():
        if name in typed and meant not in typed:
            yield f"-e {name} is for its role alone, and would be ignored here. Set {meant} with -e."


def _contradictions(settings: Mapping[str, Any]) -> Iterator[str]:
    for option in settings["job_options"]:
        name, _sign, value = option[2:].partition("=")
        if name in ("account", "qos", "partition") and settings[f"job_{name}"] not in (None, value):
            yield f"driver_update_job_options has {option}, and driver_update_job_{name} another. Keep one."


def _wrong_calls(settings: Mapping[str, Any], typed: set[str], limit: str | None) -> Iterator[str]:
    playbook = f"{settings['purpose']}.yml"
    for name in sorted(typed & {"driver_update_version", "driver_update_kernel"}):
        if settings["purpose"] != "update":
            yield f"{playbook} takes no {name}, so leave it out. To install one, use validate_driver_update.yml."
    if settings["hardware_changed"] and not (limit or settings["nodes"]):
        yield "driver_update_hardware_changed is for the nodes that were repaired. Name them with -l."
    if settings["kernel"] and (settings["install_tasks"] or settings["rollback_tasks"]):
        yield "driver_update_kernel needs our package transaction, which the site's install or rollback tasks replace."


def _site_change(file: str | None) -> str | None:
    """Another content is another change, which every node gets."""
    return file and f"{Path(file).name} ({hashlib.sha256(Path(file).read_bytes()).hexdigest()[:8]})"


def _target(settings: Mapping[str, Any], site_change: str | None) -> str | None:
    parts = [settings["version"], settings["kernel"] and f"kernel {settings['kernel']}", site_change]
    return {"certify": RUNNING, "rollback": PREVIOUS}.get(settings["purpose"]) or " with ".join(filter(None, parts))


def _complete(settings: dict[str, Any], addresses: list[str], controller: str | None) -> dict[str, Any]:
    short_names = [address.partition(".")[0] for address in addresses if not re.fullmatch(r"[0-9.]+", address)]
    lasting = {key: value for key, value in settings.items() if key not in _PER_RUN}
    simulate = settings["simulate"] or settings["simulate_bug"]
    checks = 3 + len(settings["commands"])  # an earlier run's probe, ours, Slurm's health check and the site's
    site_change = _site_change(settings["change_tasks"])
    return {
        **settings,
        "target": _target(settings, site_change),
        "site_change": site_change,
        "site_undo": bool(settings["undo_tasks"]),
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
        "digest": hashlib.sha256(json.dumps([lasting, site_change], sort_keys=True).encode()).hexdigest()[:16],
    }


def _misspellings(variables: Mapping[str, Any], specs: Mapping[str, Any], reserved: tuple[str, ...]) -> Iterator[str]:
    """Names that are nearly ours, and every other name that has a `reserved` prefix."""
    for name in variables:
        if name in specs or name in ROLE_ONLY or name.startswith(("ansible_", "_")):
            continue
        plain = re.sub(r"[-. ]", "_", re.sub(r"[^ -~]", "", name).strip()).lower()
        ours = plain.startswith(reserved)
        close = difflib.get_close_matches(plain, [*specs, *ROLE_ONLY] if ours else specs, 1, 0.6 if ours else 0.93)
        if ours or close:
            shown = name if name.isascii() else ascii(name)
            yield f"{shown} is not a variable of ours." + (f" Did you mean {close[0]}?" if close else "")
        elif name in ("driver_update", *LONE_ROLES) and isinstance(variables[name], Mapping):
            inner = [f"{name}_{key}" for key in variables[name]]
            if inner and set(inner) <= set(specs):
                yield f"Settings are not nested under {name}. Write each with its whole name, as in {inner[0]}."
