"""Read what a site has set up around the driver: modules, their parameters, daemons and IMEX channels."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field

from . import host
from .host import read_text

IMEX = "nvidia-imex"
PEERMEM = ("nvidia_peermem", "nv_peer_mem")
# These may find the driver's symbols only when they are used, and are then not among its holders.
_KNOWN_MODULES = ("nvidia_fs", "gdrdrv", "efa_nv_peermem")
_ON_DEMAND = ("nvidia_uvm", "nvidia_modeset", "nvidia_drm")
_DAEMONS = (
    *(IMEX, "nv-fabricmanager", "nvlsm", "nvidia-gridd", "nvidia-persistenced", "nvidia-cuda-mps-control"),
    *("nv-hostengine", "dcgm-exporter", "nvidia-powerd", "nvidia-topologyd", "nvidia-vgpu-mgr"),
)
# Their defaults have stayed the same, so a change is the site's, wherever it was made.
_SITE_PARAMETERS = (
    *("RmProfilingAdminOnly", "NvLinkDisable", "CreateImexChannel0", "ImexChannelCount", "EnableStreamMemOPs"),
    *("ModifyDeviceFiles", "DeviceFileUID", "DeviceFileGID", "DeviceFileMode", "RegistryDwords"),
    *("RegistryDwordsPerDevice", "ExcludedGpus"),
)
_UNIT_FOLDERS = ("etc/systemd/system", "run/systemd/system", "usr/lib/systemd/system", "lib/systemd/system")
_SHOWN_AS = {"RestrictProfilingToAdminUsers": "RmProfilingAdminOnly"}


@dataclass
class Setup:
    modules: list[str] = field(default_factory=list)  # that use the driver, and that nothing loads on demand
    parameters: dict[str, str] = field(default_factory=dict)  # all that are in force, by `module.name`
    site_parameters: list[str] = field(default_factory=list)  # the names of those that a site sets
    daemons: dict[str, bool] = field(default_factory=dict)  # that run, and whether a boot should start them
    imex_channels: int = 0
    imex_channels_at_boot: bool = True
    imex_version: str | None = None


def read_setup() -> Setup:
    parameters = _parameters()
    texts = [read_text(path) for path in sorted(host.ROOT.glob("etc/modprobe.d/*.conf"))]
    chosen = {f"nvidia.{name}" for name in _SITE_PARAMETERS}
    chosen |= configured_parameters("\n".join(texts), read_text("proc/cmdline"))
    channels = [path.name for path in host.ROOT.glob("dev/nvidia-caps-imex-channels/channel*")]
    if len(channels) > ("channel0" in channels) and host.job_steps():
        channels = [name for name in channels if name == "channel0"]  # Slurm can make one for each job
    # A site that starts IMEX in a prolog often makes the channel there too.
    for_jobs = _is_installed(f"{IMEX}.service") and not _is_enabled(f"{IMEX}.service")
    return Setup(
        modules=_modules(),
        parameters=parameters,
        site_parameters=sorted(chosen & set(parameters)),
        daemons=_daemons(),
        imex_channels=len(channels),
        imex_channels_at_boot=parameters.get("nvidia.CreateImexChannel0") == "1" or not for_jobs,
        imex_version=host.tool_version(IMEX, "--version"),
    )


def _modules() -> list[str]:
    rows = {row[0]: row for row in map(str.split, read_text("proc/modules").splitlines()) if len(row) > 3}
    names = {path.name for path in host.ROOT.glob("sys/module/nvidia/holders/*")}
    names.update(rows["nvidia"][3].split(",") if "nvidia" in rows else ())
    names.update(name for name in _KNOWN_MODULES if name in rows or (host.ROOT / "sys/module" / name).exists())
    return sorted(name for name in names if re.fullmatch(r"\w+", name) and name not in (*_ON_DEMAND, *PEERMEM))


def _parameters() -> dict[str, str]:
    shown = re.findall(r"^(\w+): *(.*)$", read_text("proc/driver/nvidia/params"), re.MULTILINE)
    parameters = {f"nvidia.{name}": value for name, value in shown}
    for path in host.ROOT.glob("sys/module/nvidia_*/parameters/*"):
        parameters[f"{path.parts[-3]}.{path.name}"] = read_text(path)
    return {name: value[:200] for name, value in parameters.items() if value}  # some only root may read


def configured_parameters(modprobe_conf: str, kernel_command_line: str) -> set[str]:
    """The parameters that these set, named as in `Setup.parameters`."""
    pairs = re.findall(r"(?<!\S)(nvidia[\w-]*)\.(\w+)=", kernel_command_line)
    lines = re.findall(r"^[ \t]*options[ \t]+(nvidia[\w-]*)([^#\n]*)", modprobe_conf.replace("\\\n", " "), re.MULTILINE)
    pairs += [(module, name) for module, rest in lines for name in re.findall(r"\s(\w+)=", rest)]
    names = set()
    for module, name in pairs:
        if name.startswith("NVreg_"):
            names.add(f"nvidia.{_SHOWN_AS.get(name[6:], name[6:])}")
        else:  # Debian renames the modules after their package
            names.add(f"{module.replace('-', '_').replace('_current', '')}.{name}")
    return names


def _daemons() -> dict[str, bool]:
    daemons: dict[str, bool] = {}
    for folder in host.processes_named(*_DAEMONS):
        name = os.path.basename(read_text(folder / "cmdline").split("\0")[0])
        cgroup = read_text(folder / "cgroup")
        if name in _DAEMONS and "slurm" not in cgroup:  # what a job or its prolog runs is the job's
            units = re.findall(r"/system\.slice/(?:[^/\n]+\.slice/)*([^/\n]+\.service)", cgroup)
            # In a login or a container, or in a unit that is not enabled, somebody has started it since the boot.
            at_boot = any(map(_is_enabled, units)) if re.search(r"\.slice|docker|kubepods", cgroup) else True
            daemons[name] = daemons.get(name, False) or at_boot
    return daemons


def _is_installed(unit: str) -> bool:
    return any((host.ROOT / folder / unit).exists() for folder in _UNIT_FOLDERS)


def _is_enabled(unit: str) -> bool:
    """By a link that wants it, or by a line in one of the site's own units."""
    links = (path for folder in _UNIT_FOLDERS for path in host.ROOT.glob(f"{folder}/*.*s/*"))
    if any(path.name == unit for path in links):  # in a .wants or a .requires
        return True
    own = (path for pattern in ("*.service", "*.d/*.conf") for path in host.ROOT.glob(f"etc/systemd/system/{pattern}"))
    wanted = re.compile(rf"^(?:Wants|Requires|BindsTo)=.*\b{re.escape(unit)}", re.MULTILINE)
    return any(wanted.search(read_text(path)) for path in own)
