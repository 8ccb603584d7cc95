"""One setting's value, from what was typed to the one form that the rest works with."""

from __future__ import annotations

import functools
import re
from pathlib import Path
from typing import Any, Callable, Mapping

from ansible.module_utils.parsing.convert_bool import boolean

from ...module_utils.gate.arguments import parse_devices
from ...module_utils.packages.kernels import parse_kernel
from ...module_utils.rollout.feature import parse_pattern
from ...module_utils.rollout.model import PREVIOUS
from ...module_utils.slurm.hostlist import expand
from ...module_utils.versions import parse_target
from .durations import parse_duration
from .job_options import parse_job_options
from .shapes import as_list, as_mapping, as_text, as_words
from .times import parse_moment

_LONGEST_DURATION = 86400
_LONGEST_SOAK = 30 * 86400
# An empty one must not lift the limit that it was meant to set.
_LIMITS = ("nodes", "window_start", "window_end", "reservation", "soak")
_COMMENT = re.compile(r"""^[^"']*\s[#;](?![0-9])""")  # "ticket #12" is none
_FOR_THE_SHELL = ("commands", "python")
# They would hide jobs from us, change ours, or change how Slurm prints times.
_NOT_FOR_SLURM = re.compile(r"(SQUEUE|SBATCH|SCANCEL|SCONTROL)_.*|SLURM_CLUSTERS|SLURM_TIME_FORMAT|TZ|LC_ALL")


def read_value(key: str, option: Mapping[str, Any], value: object) -> Any:
    """`key` is the setting's name without its role's, and `option` its argument spec."""
    default = option.get("default")
    blank = isinstance(value, str) and not value.strip()
    if key == "adoptable_reasons" and (blank or value is None):
        return []
    if blank and (key in _LIMITS or default not in (None, [], {})):
        raise ValueError("it is empty. Give it a value, or leave it out.")
    if key not in _FOR_THE_SHELL and isinstance(value, str) and _COMMENT.search(value) and as_list(value) is None:
        raise ValueError(f"{value!r} ends in a comment, which an INI file keeps. Put it on a line of its own.")
    if blank or value is None:
        value = default
    if value is None:
        return None
    reader = _task_file if key.endswith("_tasks") else _BY_KEY.get(key) or _BY_TYPE[option["type"]]
    return _chosen(reader(value), option["choices"]) if "choices" in option else reader(value)


def _chosen(value: object, choices: list[Any]) -> object:
    choice = value.lower() if isinstance(value, str) else value
    if choice not in choices:
        raise ValueError(f"{value!r} is none of {', '.join(map(str, choices))}.")
    return choice


def _yes_or_no(value: object) -> bool:
    try:
        return bool(boolean(str(value)))
    except TypeError:
        raise ValueError(f"{value!r} is neither true nor false.") from None


def _count(value: object) -> int:
    if not re.fullmatch(r"[0-9]{1,6}", str(value).strip()):
        raise ValueError(f"{value!r} is not a whole number.")
    return int(str(value))


def _duration(value: object, minutes_below: int, least: int = 1, most: int = _LONGEST_DURATION) -> int:
    """Slurm reads a bare number as minutes, and Ansible as seconds. A small one could be either."""
    seconds = parse_duration(value)
    if str(value).strip().isdecimal() and 0 < seconds < minutes_below:
        raise ValueError(f"{seconds} needs a unit, as in {seconds}m or {seconds}s.")
    if not least <= seconds <= most:
        raise ValueError(f"{value} is not between {least}s and {most // 3600}h.")
    return seconds


def _budget(value: object, least: int = 1) -> str:
    text = re.sub(r"\s+%", "%", str(value).strip())
    percentage = re.fullmatch(r"[0-9]{1,3}(\.[0-9]+)?%", text) and 0 < float(text[:-1]) <= 100
    if not percentage and not (re.fullmatch(r"[0-9]{1,6}", text) and int(text) >= least):
        raise ValueError(f"{value!r} is neither a count of nodes, from {least} up, nor a percentage like 10%.")
    return text


def _share(value: object) -> float:
    """A bare number could be a share or a percentage."""
    match = re.fullmatch(r"([0-9]{1,3}(?:\.[0-9]+)?)\s*%", str(value).strip())
    if not match or float(match[1]) > 100:
        raise ValueError(f"{value!r} is not a percentage from 0% to 100%, like 2%.")
    return float(match[1]) / 100


def _nodes(value: object) -> list[str]:
    nodes = expand(",".join(_entries(value)))
    if not nodes:
        raise ValueError("it names no node. To select every node, leave it out.")
    return nodes


def _entries(value: object) -> list[str]:
    entries = as_list(value)
    return [as_text(value)] if entries is None else entries


def _one_or_a_list(value: object, separators: str) -> list[str]:
    if as_list(value) is None and re.search(separators, as_text(value)):
        raise ValueError(f'{value!r} could be one entry or several. Write a list: ["one", "two"] or ["one, whole"].')
    return _entries(value)


def _reasons(value: object) -> list[str]:
    reasons = _one_or_a_list(value, r"[,;\n]")
    if not all(reasons):
        raise ValueError("an empty reason would adopt every drained node.")
    return [" ".join(reason.split()) for reason in reasons]


def _commands(value: object) -> list[str]:
    commands = _one_or_a_list(value, r"(?<!\\)\n")  # as one script, only the last line could fail
    if not all(commands):
        raise ValueError("one of the commands is empty.")
    return commands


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


def _path(value: object) -> str:
    path = as_text(value)
    if not path.isprintable():
        raise ValueError(f"{path!r} has an invisible character in it.")
    return path


def _absolute(value: object) -> str:
    path = _path(value)
    if not path.startswith("/"):
        raise ValueError(f"{path} is not an absolute path.")
    return path


def _on_the_controller(value: object) -> str:
    try:
        return str(Path(_path(value)).expanduser().absolute())
    except RuntimeError:
        raise ValueError(f"{value} begins with the home of a user who does not exist.") from None


def _task_file(value: object) -> str:
    file = _on_the_controller(value)
    if not Path(file).is_file():
        raise ValueError(f"there is no file {file}.")
    return file


def _version(value: object) -> str:
    if str(value).strip().lower() == PREVIOUS:
        raise ValueError(f"{value!r} is not a version. To take nodes back to what they ran before, run rollback.yml.")
    return parse_target(value)


_BY_TYPE: dict[str, Callable[[Any], Any]] = {"bool": _yes_or_no, "int": _count, "str": as_text, "dict": as_mapping}
_BY_KEY: dict[str, Callable[[Any], Any]] = {
    "version": _version,
    "expected_version": parse_target,
    "kernel": parse_kernel,
    **dict.fromkeys(("window_start", "window_end"), parse_moment),
    **dict.fromkeys(("max_unavailable", "max_reserved"), _budget),
    "max_failures": functools.partial(_budget, least=0),
    "slowdown_margin": _share,
    "poll_interval": functools.partial(_duration, minutes_below=0),
    **dict.fromkeys(("timeout", "slurm_timeout"), functools.partial(_duration, minutes_below=60)),
    "settle_timeout": functools.partial(_duration, minutes_below=60, least=0),
    **dict.fromkeys(("install_timeout", "reboot_timeout"), functools.partial(_duration, minutes_below=300)),
    "slot": functools.partial(_duration, minutes_below=_LONGEST_DURATION // 60 + 1),
    "soak": functools.partial(_duration, minutes_below=_LONGEST_SOAK, least=0, most=_LONGEST_SOAK),
    "nodes": _nodes,
    "feature": lambda value: parse_pattern(as_text(value)),
    "devices": lambda value: parse_devices(_entries(value)),
    "commands": _commands,
    "adoptable_reasons": _reasons,
    "ignore_reservations": as_words,
    "job_options": parse_job_options,
    "slurm_env": _environment,
    **dict.fromkeys(("state_dir", "textfile_dir", "slurm_bin", "slurm_conf", "conf"), _absolute),
    "report_dir": _on_the_controller,
}
