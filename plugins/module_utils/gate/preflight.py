"""Find out, beside running jobs, whether the gate could run. A sick GPU is no failure here: it must get its update."""

from __future__ import annotations

from typing import Any, Iterator

from .. import versions
from ..catalog.gate import finding
from ..findings import Finding, passed
from ..gpu import host
from ..gpu.reading import Reading
from ..probe import command
from ..probe.devices import judge_names
from ..probe.layout import Group
from ..probe.session import Outcome, Session
from .capability import can_run, capability_of
from .check import Request, Verdict, judge_user
from .site import find_missing

# The first driver branch of each CUDA major release. Within a major release, later toolkits run on it too.
FIRST_BRANCH = {"10": 410, "11": 450, "12": 525, "13": 580}


def preflight(request: Request) -> Verdict:
    options = request.probe
    # nvidia-smi is left alone: on a wedged driver it would only hang.
    reading = Reading(host.read_host())
    gpus = [device for device in reading.host.pci if device.kind == "gpu"]
    outcome = Outcome()
    found = judge_user(options)
    if not found:
        session = Session(options, command.find_user(options.user))
        report, found = session.start(Group([]))
        facts = report.launcher.facts
        outcome.torch, outcome.log = facts.get("torch"), report.log
        if passed(found) and not options.simulate:
            found += judge_cuda(facts, request.expected_version, reading.host)
            wanted = [gpu for gpu in gpus if gpu.bus_id in options.devices or not options.devices]
            found += judge_kernels(facts.get("kernels", ""), wanted, len(options.devices) or request.expected_gpus)
    if gpus:
        found += judge_names(options.devices, [gpu.bus_id for gpu in gpus])
    found += find_missing(request.site)
    if options.simulate and reading.host.pci:
        message = f"Simulation was asked for, and the node has an NVIDIA device at {reading.host.pci[0].bus_id}."
        found.append(finding("simulation_on_real_gpu", message))
    return Verdict(request, reading, found, outcome)


def judge_cuda(facts: dict[str, Any], target: str | None, node: host.Host) -> Iterator[Finding]:
    """The probe must run on the target, and also on the loaded driver, for the baseline and after a rollback."""
    libcuda = facts.get("libcuda", "")
    if "/stubs/" in libcuda or (not libcuda and "libcuda.so.1" in node.libraries):
        yield finding("wrong_libcuda", f"The Python loads {libcuda or 'no libcuda'}, and not the driver's.")
    torch = f"torch {facts.get('torch')} is built for CUDA {facts['cuda']}"
    needed = FIRST_BRANCH.get(facts["cuda"].split(".")[0])
    if needed is None:
        yield finding("not_measured", f"{torch}, and which drivers that needs is not known here.")
        return
    for role, version in (("target", target), ("loaded", node.loaded)):
        if version and versions.branch_of(version) < needed:
            message = f"{torch}, which needs driver {needed} or later, and the {role} driver is {version}."
            if "compat" in libcuda:
                yield finding("not_measured", f"{message} It may run through {libcuda}.")
            else:
                yield finding("torch_too_new", message)


def judge_kernels(kernels: str, gpus: list[host.PciDevice], needed: int | None) -> Iterator[Finding]:
    """A GPU that jobs do not need, such as a display adapter, may lack kernels."""
    capabilities = filter(None, (capability_of(gpu.device_id) for gpu in gpus))
    lacking = [capability for capability in capabilities if not can_run(kernels, capability)]
    if not needed or needed > len(gpus):  # Slurm counts slices, or was not asked
        needed = 1
    if kernels and lacking and len(gpus) - len(lacking) < needed:
        message = f"torch has kernels for {kernels}, and this node's GPUs need sm_{max(lacking)}."
        yield finding("torch_unusable", message)
