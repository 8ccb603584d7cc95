"""Write docs/variables.md and each role's defaults, from the roles' argument specs."""

from __future__ import annotations

import json
import textwrap
from pathlib import Path
from typing import Any

from ansible_collections.gpufleet.driver.plugins.plugin_utils.settings.variables import ROLES, options, role_options

_SOURCE = "Made by `make docs` from roles/{}/meta/argument_specs.yml."
_INTRODUCTION = f"""# Variables

<!-- {_SOURCE.format("*")} -->

Set them in the inventory or with `-e`. A value is read as [described below](#how-to-type-them), or the run stops
before it touches a node and says how to type it.

## The playbooks

Budgets, the window and the Slurm host are one setting for the fleet; the rest may differ from host to host. A variable
that starts with `driver_update_` or `gpu_check_` and is not on this page is taken for a misspelling, and stops the run.
"""
_TYPING = """
## How to type them

| Kind | Examples | Refused |
|---|---|---|
| Duration, up to 24 hours | `90s`, `45 mins`, `1h30m`, `01:30:00`. A large bare number is seconds | A bare number that could be minutes, such as `20`; `1:30` |
| Time | `"22:00"`, `10pm`, `"Sat 08:00 Europe/Berlin"`, `2027-03-06T08:00+01:00`, `now`, `now+4h`. A day alone means its 00:00, also as the end | `22:00` without quotes, which YAML makes a number; a zone such as `EST`; a zone on one end only, unless it is the controller's |
| Version | `"580"`, `580.105.08`, or a package's `580.105.08-1`, of which `-1` is ignored | `570.10` without quotes, which YAML makes 570.1 |
| List | A YAML list, or the same as text: `-e 'gpu_check_commands=["/bin/true"]'`. Other text is one command or one reason; nodes, devices and reservations are split at commas and spaces | Outside a list, a reason with a comma, or commands on several lines |
| Text | `ops`, `"0123"` | `0123` or `on` without quotes, which YAML makes 83 and true |
| Nothing | `null` means the default. For `driver_update_adoptable_reasons` it means none | `-e name=` and `-l ""`, as from a shell variable that is not set; empty text for the nodes, the window, the reservation, or in place of a default value |

Ansible splits `-e name=value` at spaces, so a value that has any needs quotes of its own, or JSON:

```sh
ansible-playbook -i inventory validate_driver_update.yml -e '{"driver_update_window_start": "22:00 Asia/Tokyo"}'
```

`driver_update_job_options` takes whole names and sbatch's own letters: `--comment=ops`, `--comment ops`, `-A ops`. Write a
SPANK plugin's option as `--name=value`. Options that would delay the job, repeat it or send it elsewhere are refused.
"""  # noqa: E501
_ROLE = """
## The role `{role}`

These apply when [your own play uses the role](roles.md#{role}). The playbooks ignore them.{more}
"""


def _meaning(option: dict[str, Any]) -> str:
    choices = ", ".join(f"`{choice}`" for choice in option.get("choices", ()))
    return f"{option['description']}{f' One of {choices}.' if choices else ''}"


def _row(name: str, option: dict[str, Any]) -> str:
    default = option.get("default")
    shown = "" if default is None else f"`{default if isinstance(default, str) else json.dumps(default)}`"
    return f"| `{name}` | {shown} | {_meaning(option)} |\n"


def _table(listed: dict[str, dict[str, Any]]) -> str:
    return "\n| Variable | Default | Meaning |\n|---|---|---|\n" + "".join(_row(*each) for each in listed.items())


def _page(roles: list[str]) -> str:
    text = _INTRODUCTION + _table(options())
    for role in roles:
        own = {name: option for name, option in role_options(role).items() if name not in options()}
        more = f" The role also takes the `{role}_` variables above." if own != role_options(role) else ""
        text += _ROLE.format(role=role, more=more) + _table(own) if own else ""
    return text + _TYPING


def _default(name: str, option: dict[str, Any]) -> str:
    comment = textwrap.fill(_meaning(option), 120, initial_indent="# ", subsequent_indent="# ", break_on_hyphens=False)
    # Ansible refuses a null that is required, or not among the choices.
    unset = "default" not in option and ("choices" in option or option.get("required"))
    return f"\n{comment}\n" + (f"# {name}:\n" if unset else f"{name}: {json.dumps(option.get('default'))}\n")


def _defaults(role: str) -> str:
    return f"---\n# {_SOURCE.format(role)}\n" + "".join(_default(*each) for each in role_options(role).items())


def files() -> dict[Path, str]:
    roles = sorted(spec.parents[1].name for spec in ROLES.glob("*/meta/argument_specs.yml"))
    defaults = {ROLES / role / "defaults/main.yml": _defaults(role) for role in roles}
    return {ROLES.parent / "docs/variables.md": _page(roles), **defaults}


if __name__ == "__main__":
    for path, content in files().items():
        path.parent.mkdir(exist_ok=True)
        path.write_text(content)
