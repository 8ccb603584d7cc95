"""What Ansible drops from its command line, or widens, without a word."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Iterable, Iterator, Mapping

import yaml
from ansible.inventory.manager import split_host_pattern
from ansible.parsing.splitter import parse_kv


def limit_problems(limit: str | None) -> Iterator[str]:
    if limit is None:
        return
    patterns = [pattern for entry in split_host_pattern(limit) for pattern in _patterns(entry)]
    if not patterns:
        yield f"-l {limit!r} names no host, which Ansible takes for all of them. To select every node, leave -l out."
    for pattern in patterns:
        if re.fullmatch(r"[^~]+\[[0-9]+-[0-9]*\]", pattern):
            yield (
                f"Ansible reads -l {pattern} as places in a group, and not as Slurm's host range. "
                f"Write -e 'driver_update_nodes={pattern}', or a colon for places."
            )


def extra_vars_problems(arguments: Iterable[str], prefixes: tuple[str, ...]) -> Iterator[str]:
    """Ansible splits `-e name=value` at spaces, and takes every piece for a variable or for nothing."""
    for argument in arguments:
        if not argument.strip() or argument.startswith(("@", "{", "[")):
            continue
        pairs = {str(name): str(value) for name, value in parse_kv(argument).items()}
        ours = [name for name in pairs if name.startswith(prefixes)]
        dropped = [value if name == "_raw_params" else name for name, value in pairs.items() if _is_stray(name, pairs)]
        if dropped and ours:
            yield f"Ansible splits -e {argument!r} at its spaces, and drops {dropped[0]!r}. {_quoted(argument, ours)}"
        elif dropped and ("=" not in argument or any(prefix in argument for prefix in prefixes)):
            yield f"-e {argument!r} sets no variable of ours. Write -e name=value with no spaces, or -e @file.yml."
        for name in ours:
            # To adopt nothing is the safe side.
            if re.search(rf"{re.escape(name)}=(\s|$)", argument) and not name.endswith("adoptable_reasons"):
                yield (
                    f"-e {name}= is empty, as from a shell variable that is not set. Give it a value, or leave it "
                    f"out. To undo the inventory's, write -e '{json.dumps({name: None})}'."
                )
            elif re.search(rf"[,;]({'|'.join(prefixes)})\w+=", pairs[name]):
                yield f"-e {argument!r} sets only {name}. Give each variable a -e of its own."


def names_given(arguments: Iterable[str]) -> set[str]:
    """Those typed on the command line itself. A file may serve other plays too."""
    names: set[str] = set()
    for argument in arguments:
        if argument.startswith("{"):
            names.update(yaml.load(str(argument), yaml.BaseLoader))
        elif not argument.startswith(("@", "[")):
            names.update(parse_kv(argument))
    return names


def _patterns(entry: str) -> list[str]:
    file = Path(entry[1:])
    if entry.startswith("@") and file.is_file():
        return file.read_text(errors="replace").split()
    return [entry]


def _is_stray(name: str, pairs: Mapping[str, str]) -> bool:
    of_an_environment = name.isupper() and any(other.endswith(("_env", "_python", "_commands")) for other in pairs)
    return name == "_raw_params" or not name.isidentifier() or of_an_environment


def _quoted(argument: str, ours: list[str]) -> str:
    name = ours[0]
    value = argument.partition("=")[2] if len(ours) == 1 and argument.startswith(name) else None
    if value is None or "'" in value:
        return """Put each value in quotes of its own, or write JSON: -e '{"name": "two words"}'."""
    return f"Write -e '{json.dumps({name: value})}'."
