"""What the collection's modules do to a stand-in node, and return.

Each is a generator that yields the seconds which it takes. Its effect comes at its start, so a run that is killed
meanwhile leaves the work done and the result unheard.
"""

from __future__ import annotations

import functools
from typing import Any, Callable, Dict, Generator

from ansible_collections.gpufleet.driver.plugins.module_utils.probe.rates import NODE, Rates

from .machine import BOOT_SECONDS, NEW_KERNEL, PROBE_SCRIPT, Machine

Result = Dict[str, Any]
Step = Generator[int, None, Result]
VERSIONS = {"570": "570.124.04", "580": "580.105.08", "590": "590.48.01"}
_SEEN_BY_THE_CHECK = {
    "ddp_lazy": ("ddp_failed", "DDP found inconsistent 0 params"),
    "nvlink_down": ("nvlink_down", "an NVLink is down"),
    "unhealthy": ("site_check_failed", "/scratch is not mounted"),
    "wedged": ("nvidia_smi_failed", "nvidia-smi failed"),
}
_OF_A_GPU = {"matmul_tflop_s": 700.0, "memory_gb_s": 3000.0}
_OF_THE_NODE = {"all_reduce_gb_s": 300.0, "nic_all_reduce_gb_s": 40.0}
_BUSY = ("node_busy", "the node has Slurm jobs")


def _over_ssh(seconds: int) -> Callable[[Callable[..., Result]], Callable[..., Step]]:
    def decorate(module: Callable[..., Result]) -> Callable[..., Step]:
        @functools.wraps(module)
        def run(machine: Machine, *arguments: Any) -> Step:
            lost = machine.connections_lost
            result = module(machine, *arguments) if machine.is_on and not machine.has("no_way_in") else None
            yield seconds
            if result is None or machine.connections_lost != lost:
                return {"unreachable": True, "msg": "ssh: the connection failed"}
            return result

        return run

    return decorate


def _result(*failures: tuple[str, str], **more: Any) -> Result:
    findings = [
        {"code": code, "severity": "fail", "message": message, "action": "Repair it.", "gpu": None}
        for code, message in failures
    ]
    return {"passed": not failures, "findings": findings, **more}


@_over_ssh(1)
def info(machine: Machine) -> Result:
    return {
        "hostname": machine.hostname,
        "gpu_model": machine.model,
        "os": "debian12",
        "driver_version": machine.driver,
        "kernel": machine.kernel,
    }


@_over_ssh(5)
def preflight(machine: Machine) -> Result:
    return _result(("torch_missing", "there is no torch")) if machine.has("no_torch") else _result()


@_over_ssh(5)
def prepare(
    machine: Machine, target: str, kernel: str | None, resolved: dict[str, str], offered: dict[str, str]
) -> Result:
    """`offered` is the version that the node's repository has for each branch."""
    machine.record.note("product", "prepare", machine.name, target)
    key = f"debian12/{target}"
    version = target if "." in target else resolved.get(key) or offered.get(target)
    if target == "previous":
        version, kernel = machine.kept or (None, None)
    if not version:
        return _result(("version_not_found", f"the repository has no driver {target}"))
    kernel = kernel and {"latest": resolved.get("debian12/kernel", NEW_KERNEL)}.get(kernel, kernel)
    change = {"name": "nvidia-driver", "from": machine.installed, "to": version}
    kernels = kernel and {"from": machine.kernel, "to": kernel, "resolution_key": "debian12/kernel"}
    return _result(
        resolution_key=key,
        version=version,
        installed_version=machine.installed,
        kernel=kernels,
        changes=[change] if version != machine.installed else [],
        can_roll_back=True,
        plan={**change, "kernel": kernels, "is_previous": target == "previous"},
    )


@_over_ssh(20)
def check(machine: Machine, baseline: Result | None, simulated: bool = False, eager: bool = False) -> Result:
    machine.record.note("product", "check" if baseline else "baseline", machine.name, machine.driver)
    if machine.has("check_crashes"):
        return {"failed": True, "msg": "MODULE FAILURE"}
    in_the_way = {
        _BUSY: bool(machine.step_daemons()),
        ("gpu_in_use", "a GPU is in use"): machine.has("stray_process"),
        ("torch_missing", "there is no torch"): machine.has("no_torch"),
    }
    obstacles = [failure for failure, is_so in in_the_way.items() if is_so]
    faults = [fault for fault in _SEEN_BY_THE_CHECK if machine.has(fault) and not (eager and fault == "ddp_lazy")]
    failures = obstacles or [_SEEN_BY_THE_CHECK[fault] for fault in faults]
    measured = {} if obstacles else _measure(machine, simulated, finished="ddp_lazy" not in faults)
    if baseline and measured.get("probe_finished"):
        drops = Rates(measured["rates"]).judge(baseline["evidence"].get("rates", {}), simulated)
        failures += [(each.code, each.message) for each in drops]
    result = _result(
        *failures,
        probe_ran=not obstacles,
        could_not_run=bool(obstacles),
        regressed=False,
        driver_version=machine.driver,
        kernel=machine.kernel,
        loading_mode="EAGER" if eager else "LAZY",
        boot_id=machine.boot_id,
        mitigated=machine.eager,
        simulated=simulated,
        job_steps=sorted(machine.step_daemons()),
        evidence={"faults": [code for code, _message in failures], **measured},
    )
    for finding in result["findings"] if baseline else ():
        finding["preexisting"] = baseline and finding["code"] in baseline["evidence"]["faults"]
        result["regressed"] |= not finding["preexisting"]
    if "ddp_lazy" in faults and not obstacles:
        cause = {"code": "cause_lazy_loading", "severity": "info", "message": "it passes under EAGER"}
        result["evidence"]["faults"].append("info cause_lazy_loading")
        result["findings"].append({**cause, "action": "", "gpu": None})
    if all(code == "rate_dropped" for code, _message in failures):  # the fleet may find that to be noise
        machine.record.note("node", "passed", machine.name, "check")
    return result


def _measure(machine: Machine, simulated: bool, finished: bool) -> Result:
    if not machine.speeds:
        return {}
    shares = machine.speeds(machine.driver)
    alike = {"name": machine.model, "ecc": True, "mig": False, "nvlinks_active": machine.nvlinks}
    gpus = [{"uuid": f"GPU-{machine.name}-{n}", "bus_id": f"00000000:4{n}:00.0", **alike} for n in range(machine.gpus)]
    usual = {**{str(gpu["uuid"]): _OF_A_GPU for gpu in gpus}, NODE: _OF_THE_NODE}
    rates = {device: {name: rate * shares.get(name, 1) for name, rate in row.items()} for device, row in usual.items()}
    return {"gpus": gpus, "rates": rates, "torch": "2.11.0", "simulated": simulated, "probe_finished": finished}


@_over_ssh(2)
def read(machine: Machine) -> Result:
    machine.record.note("product", "read", machine.name)
    faults = [seen for fault, seen in _SEEN_BY_THE_CHECK.items() if machine.has(fault) and fault != "ddp_lazy"]
    return _result(*faults, boot_id=machine.boot_id)


@_over_ssh(2)
def set_eager(machine: Machine, on: bool) -> Result:
    machine.record.note("product", "eager", machine.name, "on" if on else "off")
    machine.eager = on
    return _result(("eager_not_hooked", "jobs do not get EAGER yet")) if on and machine.has("no_hook") else _result()


@_over_ssh(30)
def install(machine: Machine, version: str, plan: Result | None) -> Result:
    kernel = plan and plan.get("kernel")
    if plan and version == plan["to"] != plan["from"]:
        machine.applied = plan
    if plan and kernel:
        machine.next_kernel, machine.default_kernel = None, kernel["from"]
    if machine.installed == version:
        return _result(changed=False)
    if machine.has("package_lock"):
        return _result(("package_lock_busy", "another package manager holds the lock"), changed=False)
    machine.record.note("product", "install", machine.name, version)
    if machine.has("build_fails", version):
        machine.installed = "broken"
        return _result(("module_not_built", "the module did not build"), changed=True)
    machine.installed = version
    return _result(changed=True)


@_over_ssh(1)
def boot_once(machine: Machine, plan: Result) -> Result:
    machine.next_kernel = plan["kernel"]["to"]
    return _result()


@_over_ssh(1)
def keep_kernel(machine: Machine, plan: Result) -> Result:
    machine.next_kernel, machine.default_kernel = None, plan["kernel"]["to"]
    return _result()


@_over_ssh(10)
def flash(machine: Machine, firmware: str) -> Result:
    """The site's own change, or its undoing."""
    machine.record.note("product", "flash", machine.name, firmware)
    machine.firmware = firmware
    return {"failed": True, "msg": "the flash failed"} if machine.has("flash_fails") else {}


@_over_ssh(1)
def boot_id(machine: Machine) -> Result:
    return _result(boot_id=machine.boot_id)


def reboot(machine: Machine, leave: str, leftover_steps: list[str]) -> Step:
    """End the boot `leave`, unless it is over. The login takes long enough for a job to get in."""
    if machine.is_on and machine.boot_id == leave:
        machine.record.note("product", "log_in_to_reboot", machine.name)
        yield 3
    return (yield from _reboot(machine, leave, leftover_steps))


@_over_ssh(1)
def _reboot(machine: Machine, leave: str, leftover_steps: list[str]) -> Result:
    if machine.boot_id == leave:
        if machine.step_daemons() - set(leftover_steps):
            return _result(_BUSY, boot_id=leave)
        machine.record.note("product", "reboot", machine.name)
        machine.restart()
    return _result(boot_id=machine.boot_id)


def site_reboot(machine: Machine, leftover_steps: list[str]) -> Step:
    """The node's own look for jobs, and then a power cycle that asks nobody."""
    machine.record.note("product", "log_in_to_reboot", machine.name)
    if machine.step_daemons() - set(leftover_steps):
        return _result(_BUSY, boot_id=machine.boot_id)
    machine.record.note("product", "reboot", machine.name)
    machine.restart()
    yield BOOT_SECONDS + 5
    return {}


@_over_ssh(2)
def site(machine: Machine) -> Result:
    machine.record.note("product", "site_tasks", machine.name)
    return {"failed": True, "msg": "the site objects"} if machine.has("site_objects") else {}


@_over_ssh(2)
def restart_slurmd(machine: Machine) -> Result:
    machine.record.note("product", "restart_slurmd", machine.name)
    machine.stop_slurmd()
    machine.start_slurmd()
    return {}


@_over_ssh(2)
def stage_job(machine: Machine, eager: bool) -> Result:
    machine.record.note("product", "stage", machine.name)
    machine.probe_output, machine.job_is_eager = None, eager and machine.eager
    return {"script": PROBE_SCRIPT, "token": "0" * 32}


@_over_ssh(2)
def collect_job(machine: Machine) -> Result:
    machine.record.note("product", "collect", machine.name)
    passed, machine.probe_output = machine.probe_output, None
    if passed:
        machine.record.note("node", "passed", machine.name, "job")
        return _result(boot_id=machine.boot_id)
    silent = ("job_left_nothing", "the probe's job wrote nothing")
    return _result(silent if passed is None else ("ddp_failed", "DDP failed in the job"), boot_id=machine.boot_id)


@_over_ssh(2)
def clean(machine: Machine) -> Result:
    machine.record.note("product", "clean", machine.name)
    plan, machine.applied = machine.applied, None
    if plan and not plan.get("is_previous") and plan["from"] != plan["to"] == machine.installed:
        machine.kept = plan["from"], plan.get("kernel") and plan["kernel"]["from"]
    return _result()
