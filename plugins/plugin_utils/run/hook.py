"""Run the site's notify tasks in an ansible-playbook of their own.

Inside our play, a file that Ansible cannot parse would end the run, and a task that hangs would keep nodes drained.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import sys
import tempfile
from pathlib import Path
from typing import Any, Iterator, Mapping

from ansible import constants
from ansible.errors import AnsibleError
from ansible.vars.reserved import is_reserved_name

from ...module_utils import process
from ...module_utils.redaction import Redactor
from ...module_utils.rollout import notices
from .task import Facts, Task

_GRACE_SECONDS = 5  # for ansible-playbook to end its forks, which have process groups of their own
_ANSIBLES_OWN = re.compile(r"(ansible|inventory|role)_.*|hostvars|groups|group_names|omit|play_hosts")
# Whatever ansible.cfg or AWX has set: ask nothing, store nothing, and print what _why can read.
_SETTINGS = {
    **dict.fromkeys(("ANSIBLE_ASK_PASS", "ANSIBLE_ASK_VAULT_PASS", "ANSIBLE_BECOME_ASK_PASS"), "false"),
    "ANSIBLE_CACHE_PLUGIN": "memory",
    "ANSIBLE_STDOUT_CALLBACK": "default",
    "ANSIBLE_CALLBACK_RESULT_FORMAT": "json",
    "ANSIBLE_NOCOLOR": "true",
    "ANSIBLE_FORCE_COLOR": "false",
    "ANSIBLE_INVENTORY_ENABLED": "host_list",
}


def run_hook(task: Task, event: Facts) -> str | None:
    """Returns why it has failed, if it has."""
    hook = Path(task.fleet["notify_tasks"])
    play = {"hosts": "localhost", "gather_facts": False, "become": False, "tags": ["always"]}
    local = {"ansible_connection": "local", "ansible_python_interpreter": sys.executable}
    try:
        variables = {**dict(_variables_named_in(hook, task)), **local, "gpufleet_event": event}
        with tempfile.TemporaryDirectory(dir=constants.DEFAULT_LOCAL_TMP) as folder:  # only its owner can enter it
            playbook, given = Path(folder, "notify.yml"), Path(folder, "variables.json")
            given.write_text(json.dumps(_as_data(variables)))
            tasks = [{"ansible.builtin.import_tasks": str(hook)}]
            playbook.write_text(json.dumps([{**play, "vars_files": [str(given)], "tasks": tasks}]))
            argv = [sys.executable, "-m", "ansible.cli.playbook", "--inventory=localhost,", str(playbook)]
            result = process.run(argv, notices.HOOK_SECONDS, env={**os.environ, **_SETTINGS}, grace=_GRACE_SECONDS)
    except OSError as error:
        return f"could not be run: {error}"
    return None if result.ok else _why(result)


def _variables_named_in(hook: Path, task: Task) -> Iterator[tuple[str, Any]]:
    """With their values in this run, since the hook's playbook has no inventory and no vault password."""
    for name in set(re.findall(r"[A-Za-z]\w*", hook.read_text(errors="replace"))):
        if name in task.variables and not (_ANSIBLES_OWN.fullmatch(name) or is_reserved_name(name)):
            with contextlib.suppress(AnsibleError):  # the word may be no variable there. If it is, the hook says so
                yield name, task.render(task.variables[name])


def _as_data(value: Any) -> Any:
    """So that Ansible takes no text for a template."""
    if isinstance(value, Mapping):
        return {str(key): _as_data(each) for key, each in value.items()}
    if isinstance(value, (list, tuple)):
        return [_as_data(each) for each in value]
    return value if value is None or isinstance(value, (int, float)) else {"__ansible_unsafe": str(value)}


def _why(result: process.Result) -> str:
    if result.timed_out:
        return f"did not finish in {notices.HOOK_SECONDS} s"
    output = f"{result.stdout}\n{result.stderr}"
    said = re.findall(r'^(?:fatal|failed): .*?"(?:msg|censored)": "((?:[^"\\]|\\.)*)"', output, re.M | re.S)
    said = said or re.findall(r"^\[?ERROR(?:\]:|!) (.*)", output, re.M)
    return "failed: " + Redactor().text(said[-1] if said else result.explain())[:400]
