"""The kernel's share of state=prepared: which release, which packages, and what stands in its way."""

from __future__ import annotations

from pathlib import Path
from typing import Iterator, Sequence

from ..findings import Finding
from . import extra_modules, kernels, origins, preflight
from .manager import Manager
from .model import Package, Refusal, labels
from .names import Names
from .plan import Plan


def latest(manager: Manager, running: str, installed: Sequence[Package]) -> str:
    if trouble := manager.refresh():  # whatever it resolves to now would be fixed for the whole rollout
        raise _unreachable(trouble)
    return kernels.newest(running, installed, _offers(manager, running, running, installed, set()))


def packages(manager: Manager, old: str, new: str, installed: Sequence[Package], names: Names) -> list[Package]:
    """Those that the node still lacks. If it has them all, no repository is asked."""
    if old not in map(kernels.release_of, installed):
        raise Refusal(
            "kernel_not_packaged",
            f"The running kernel {old} does not come from a package with a known name.",
            "Change the kernel by the site's own means, and leave it out of this update.",
        )
    wanted = kernels.counterparts(installed, old, new, names)
    if labels(wanted) <= labels(installed):
        return kernels.select(wanted, new, installed, [])
    trouble = manager.refresh()
    offers = _offers(manager, old, new, installed, {package.name for package in wanted})
    if trouble and not labels(wanted) <= labels([*installed, *offers]):
        raise _unreachable(trouble)
    return kernels.select(wanted, new, installed, offers)


def findings(manager: Manager, plan: Plan, old: str, installed: Sequence[Package]) -> Iterator[Finding]:
    new, incoming = plan.kernel, plan.transaction.incoming
    yield from extra_modules.findings(manager, plan.loaded_modules, old, new, [*installed, *incoming])
    builds = plan.driver.modules == "dkms" or extra_modules.needs_building(plan.loaded_modules, old, new)
    gets_headers = any(kernels.is_headers(package, new) for package in incoming)
    if builds and not gets_headers and not Path(f"/lib/modules/{new}/build/Makefile").exists():
        yield preflight.headers_missing("the modules", new)


def _unreachable(trouble: str) -> Refusal:
    message = f"Not every repository could be read, so the kernel's packages are not known: {trouble}"
    return Refusal("repository_unreachable", message, "Repair or disable that repository.")


def _offers(manager: Manager, running: str, new: str, installed: Sequence[Package], also: set[str]) -> list[Package]:
    ours = [package for package in installed if kernels.is_of(package, running)]
    flavour = kernels.line_of(new).partition("-")[2]

    def is_wanted(name: str) -> bool:
        """Ubuntu lists thousands of images."""
        return name in also or (kernels.is_image(name) and (flavour in name or name.startswith("kernel")))

    return origins.ranked(manager.offers(is_wanted, new), installed, ours)
