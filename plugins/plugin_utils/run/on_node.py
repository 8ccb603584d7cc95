"""Run a step's module on the node, and keep its result for the task that reports it.

The arguments are built here, since templating them would be half of the controller's work.
"""

from __future__ import annotations

import time
from typing import Any, Callable, Dict, Iterator

from ansible.utils.display import Display

from ...module_utils.rollout.results import Result
from .task import Task

State = Dict[str, Any]
_UNFINISHED = {"failed": True, "msg": "it did not finish in time"}
_FIRST_PAUSE, _LONGEST_PAUSE = 2.0, 12.0


def preflight(task: Task) -> Result:
    state = task.state()
    ran: dict[str, Result] = {}

    def attempt(part: str, module: Callable[[Task, State], Result]) -> Result:
        task.folder.write("result", {**ran, part: _UNFINISHED}, task.host)
        ran[part] = module(task, state)
        task.folder.write("result", ran, task.host)
        return ran[part]

    info = attempt("info", _node_info)
    if "hostname" in info and not is_current(info, state):
        can_run = attempt("check", _check).get("passed")
        if can_run and not state["site_install"]:
            attempt("packages", _prepare)
    return _shown(ran, changed=any(result.get("changed") for result in ran.values()))


def is_current(info: Result, state: State) -> bool:
    return bool(state["accepted_version"]) and info.get("driver_version") == state["accepted_version"]


def work(task: Task) -> Result:
    return _keep(task, _STEPS[task.state()["next"]])


def check(task: Task) -> Result:
    return _keep(task, _check)


def take_result(task: Task, host: str | None = None) -> Result:
    """Each result is handed over once, so that none can stand in for a later step's."""
    result: Result | None = task.folder.read("result", host or task.host)
    task.folder.remove("result", host or task.host)
    return _UNFINISHED if result is None else result


def set_eager(task: Task, state: State, on: bool) -> Result:
    given = _pick(state, "slurm_conf", "simulate")
    return _run(task, "slurm_eager", state="present" if on else "absent", **given)


def remove_copies(task: Task) -> Result:
    return _run(task, "driver_packages", state="cleaned")


def _keep(task: Task, module: Callable[[Task, State], Result]) -> Result:
    result = module(task, task.state())
    task.folder.write("result", result, task.host)
    return _shown(result, changed=bool(result.get("changed")))


def _shown(result: Result, changed: bool) -> Result:
    """A sick or absent node is a result, and must not fail the task."""
    return {"changed": changed, "result": result} if Display().verbosity else {"changed": changed}


def _run(task: Task, module: str, **arguments: Any) -> Result:
    given = {name: value for name, value in arguments.items() if value is not None}
    return task.execute(f"gpufleet.driver.{module}", given, True)


def _pick(state: State, *names: str) -> State:
    return {name: state[name] for name in names}


def _probe_options(state: State) -> State:
    return {
        **_pick(state, "python", "user", "simulate", "simulate_bug", "timeout"),
        "expected_gpus": state["gpus"] or None,
    }


def _node_info(task: Task, _state: State) -> Result:
    return _run(task, "node_info")


def _check(task: Task, state: State) -> Result:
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
    return _run(task, "gpu_check", **_probe_options(state), **given)


def _prepare(task: Task, state: State) -> Result:
    return _run(
        task,
        "driver_packages",
        state="prepared",
        names=state["package_names"],
        allow_no_rollback=state["allow_no_rollback"] or state["site_rollback"],
        timeout=state["install_timeout"],
        **_pick(state, "version", "resolved", "source", "flavour", "modules", "allow_kernel_change"),
    )


def _install(task: Task, state: State) -> Result:
    direction = "rolled_back" if state["rolling_back"] else "installed"
    return _run(task, "driver_packages", state=direction, plan=state["plan"], timeout=state["install_timeout"])


def _reconnect(task: Task, state: State) -> Result:
    return _await_boot(task, _tries(state["reboot_timeout"]))


def _reboot(task: Task, state: State) -> Result:
    tries = _tries(state["reboot_timeout"])
    before = _await_boot(task, tries)
    if "boot_id" not in before:
        return before
    return _await_boot(task, tries, leave=before["boot_id"], despite_jobs=state["despite_jobs"])


def _await_boot(task: Task, tries: Iterator[float], **arguments: Any) -> Result:
    """Until the node answers from another boot than `leave`. Asking again makes up for a request that was lost."""
    result = _UNFINISHED
    for pause in tries:
        result = _run(task, "node_boot", **arguments)
        if result.get("passed") is False or result.get("boot_id") not in (None, arguments.get("leave")):
            return {**result, "changed": bool(arguments)}
        time.sleep(pause)
    return {"failed": True, "msg": result.get("msg") or "it still answers from the same boot"}


def _tries(seconds: int) -> Iterator[float]:
    began = time.monotonic()
    while (elapsed := time.monotonic() - began) < seconds:
        yield min(max(_FIRST_PAUSE, elapsed / 4), _LONGEST_PAUSE)


def _restart_slurmd(task: Task, _state: State) -> Result:
    result = task.execute("ansible.builtin.systemd_service", {"name": "slurmd", "state": "restarted"}, True)
    return {key: value for key, value in result.items() if key != "status"}


_STEPS: dict[str, Callable[[Task, State], Result]] = {
    "check_before": _check,
    "mitigate": lambda task, state: set_eager(task, state, on=True),
    "install": _install,
    "reboot": _reboot,
    "reconnect": _reconnect,
    "check_after": _check,
    "stage_job": lambda task, state: _run(task, "ddp_probe_job", state="staged", **_probe_options(state)),
    "restart_slurmd": _restart_slurmd,
    "job": lambda task, state: _run(task, "ddp_probe_job", state="collected", token=state["token"]),
    "unmitigate": lambda task, state: set_eager(task, state, on=False),
    "evidence": lambda task, _state: _run(task, "gpu_evidence"),
}
