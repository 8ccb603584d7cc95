"""What the collection's actions share: each maps its `step` to a function of a Task."""

from __future__ import annotations

from typing import Any, Callable, ClassVar, Mapping

from ansible.errors import AnsibleConnectionFailure, AnsibleError
from ansible.plugins.action import ActionBase

from .identity import leave_if_orphaned
from .task import StepError, Task, plain

Steps = Mapping[str, Callable[[Task], dict[str, Any]]]
_NOT_STARTED = 127


class StepAction(ActionBase):  # type: ignore[misc]
    STEPS: ClassVar[Steps]

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        variables = task_vars or {}
        discovered: dict[str, Any] = {}  # the host's Python, which Ansible would otherwise look for in every task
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
                discovered.update(result.get("ansible_facts", {}))
            warnings.extend(result.get("warnings", ()))
            return plain(result)

        task = Task(
            self._task.args,
            variables,
            self._templar.template,
            execute,
            self._task.check_mode,
            self._connection.transport == "local",
            str(self._task.get_play().strategy),
        )
        try:
            result = {"changed": False, **self.STEPS[self._task.args["step"]](task)}
        except StepError as error:
            return {"failed": True, "msg": str(error)}
        more = {"ansible_facts": {**discovered, **result.get("ansible_facts", {})}, "warnings": warnings}
        return {**result, **{key: value for key, value in more.items() if value}}

    def _start_afresh(self, variables: dict[str, Any]) -> None:
        """A reboot may take our temporary folder away, and ansible-core 2.16 guesses the Python of an absent host."""
        self._connection.close()
        self._connection._shell.tmpdir = None
        variables.get("ansible_facts", {}).pop(self._discovered_interpreter_key, None)
