# Copyright (c) The gpufleet.driver maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

from typing import Any, Callable

from ansible.errors import AnsibleConnectionFailure, AnsibleError
from ansible.plugins.action import ActionBase
from ansible_collections.gpufleet.driver.plugins.plugin_utils.run import (
    closing,
    diagnosis,
    escort,
    on_node,
    opening,
    preflight,
)
from ansible_collections.gpufleet.driver.plugins.plugin_utils.run.folder import leave_if_orphaned
from ansible_collections.gpufleet.driver.plugins.plugin_utils.run.task import StepError, Task
from ansible_collections.gpufleet.driver.plugins.plugin_utils.settings.variables import options

STEPS: dict[str, Callable[[Task], dict[str, Any]]] = {
    "settings": opening.check_settings,
    "select": opening.select_hosts,
    "open": opening.open_rollout,
    "preflight": preflight.preflight,
    "enrol": opening.enrol,
    "take": escort.take,
    "work": on_node.work,
    "record": escort.record,
    "tidy": escort.tidy,
    "close": closing.close,
    "status": closing.status,
    "abort": closing.abort,
    "borrow": diagnosis.borrow,
    "check": on_node.check,
    "diagnose": diagnosis.diagnose,
    "eager": diagnosis.set_eager,
    "sum_up": diagnosis.sum_up,
}

_NOT_STARTED = 127
_ANSIBLES_OWN = ("ansible_facts", "deprecations", "diff", "exception", "invocation", "warnings")  # not all are JSON

# Ansible imports this file before it forks, so the specs are parsed once and not once for each host.
options()


class ActionModule(ActionBase):  # type: ignore[misc]
    _VALID_ARGS = frozenset(("step", "purpose", "result"))

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        variables = task_vars or {}
        facts: dict[str, Any] = {}  # the host's Python, which Ansible would otherwise look for in every task
        warnings: list[Any] = []

        def execute(module: str, arguments: dict[str, Any], logged: bool) -> dict[str, Any]:
            leave_if_orphaned()
            try:
                host_vars = variables if logged else {**variables, "ansible_no_target_syslog": True}
                result = dict(self._execute_module(module, arguments, task_vars=host_vars))
                self.cleanup()
            except AnsibleError as error:
                kind = "unreachable" if isinstance(error, AnsibleConnectionFailure) else "failed"
                result = {kind: True, "msg": str(error), "rc": _NOT_STARTED}
            if result.get("rc") == _NOT_STARTED:
                self._start_afresh(variables)
            else:
                facts.update(result.get("ansible_facts", {}))
            warnings.extend(result.get("warnings", ()))
            return {key: value for key, value in result.items() if key not in _ANSIBLES_OWN}

        task = Task(
            self._task.args,
            variables,
            self._templar.template,
            execute,
            self._task.check_mode,
            self._connection.transport == "local",
        )
        try:
            result = {"changed": False, **STEPS[self._task.args["step"]](task)}
        except StepError as error:
            return {"failed": True, "msg": str(error)}
        return {**result, **{key: value for key, value in (("ansible_facts", facts), ("warnings", warnings)) if value}}

    def _start_afresh(self, variables: dict[str, Any]) -> None:
        """A reboot may take our temporary folder away, and ansible-core 2.16 guesses the Python of an absent host."""
        self._connection.close()
        self._connection._shell.tmpdir = None
        variables.get("ansible_facts", {}).pop(self._discovered_interpreter_key, None)
