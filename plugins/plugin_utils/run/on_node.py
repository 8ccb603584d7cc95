"""Run a step's module on the node, and keep its result for the task that reports it.

The arguments are built here, since templating them would be half of the controller's work.
"""

from __future__ import annotations

from typing import Callable

from ansible.utils.display import Display

from ...module_utils.rollout.results import Result
from . import booting
from .task import State, Task

UNFINISHED = {"failed": True, "msg": "it did not finish in time"}


def work(task: Task) -> Result:
    return _keep(task, _STEPS[task.state()["next"]])


def check(task: Task) -> Result:
    return _keep(task, run_check)


def take_result(task: Task, host: str | None = None) -> Result:
    """Each result is handed over once, so that none can stand in for a later step's."""
    result: Result | None = task.folder.read("result", host or task.host)
    task.folder.remove("result", host or task.host)
    return UNFINISHED if result is None else result


def set_eager(task: Task, state: State, on: bool) -> Result:
    given = _pick(state, "slurm_conf", "simulate")
    return task.run("slurm_eager", state="present" if on else "absent", **given)


def _keep(task: Task, module: Callable[[Task, State], Result]) -> Result:
    result = module(task, task.state())
    task.folder.write("result", result, task.host)
    return shown(result, changed=bool(result.get("changed")))


def shown(result: Result, changed: bool) -> Result:
    """A sick or absent node is a result, and must not fail the task."""
    return {"changed": changed, "result": result} if Display().verbosity else {"changed": changed}


def _pick(state: State, *names: str) -> State:
    return {name: state[name] for name in names}


def _probe_options(state: State) -> State:
    return {
        **_pick(state, "python", "user", "simulate", "simulate_bug", "timeout", "devices"),
        "expected_gpus": state["gpus"] or None,
    }


def run_check(task: Task, state: State) -> Result:
    given = _pick(
        state,
        "scope",
        "expected_version",
        "baseline",
        "settle_timeout",
        "health_check_program",
        "commands",
        "dcgm_level",
    )
    return task.run("gpu_check", **_probe_options(state), **given)


def _check_after(task: Task, state: State) -> Result:
    """CDI files name the driver's libraries, so they are made anew first. The check judges what came of it."""
    if not (state["baseline"] or {}).get("evidence", {}).get("cdi"):
        return run_check(task, state)
    refreshed = task.run("cdi_refresh", **_pick(state, "baseline", "settle_timeout"))
    result = run_check(task, {**state, "settle_timeout": max(state["settle_timeout"] - refreshed.get("seconds", 0), 0)})
    return {**result, "findings": [*result.get("findings", ()), *refreshed.get("findings", ())]}


def prepare_packages(task: Task, state: State) -> Result:
    return task.run(
        "driver_packages",
        state="prepared",
        names=state["package_names"],
        allow_no_rollback=state["allow_no_rollback"] or state["site_rollback"],
        timeout=state["install_timeout"],
        **_pick(state, "version", "resolved", "source", "flavour", "modules", "allow_kernel_change"),
    )


def _install(task: Task, state: State) -> Result:
    direction = "rolled_back" if state["rolling_back"] else "installed"
    return task.run("driver_packages", state=direction, plan=state["plan"], timeout=state["install_timeout"])


def _restart_slurmd(task: Task, _state: State) -> Result:
    result = task.execute("ansible.builtin.systemd_service", {"name": "slurmd", "state": "restarted"}, True)
    return {key: value for key, value in result.items() if key != "status"}


_STEPS: dict[str, Callable[[Task, State], Result]] = {
    "check_before": run_check,
    "mitigate": lambda task, state: set_eager(task, state, on=True),
    "install": _install,
    "reboot": booting.reboot,
    "reconnect": booting.reconnect,
    "check_after": _check_after,
    "stage_job": lambda task, state: task.run("ddp_probe_job", state="staged", **_probe_options(state)),
    "restart_slurmd": _restart_slurmd,
    "job": lambda task, state: task.run("ddp_probe_job", state="collected", token=state["token"]),
    "unmitigate": lambda task, state: set_eager(task, state, on=False),
    "evidence": lambda task, _state: task.run("gpu_evidence"),
}
