"""What the whole check can find, on top of the probe: the findings of gate/."""

from __future__ import annotations

from . import probe
from .entry import Catalog, Entry, Section

CATALOG = Catalog(
    *probe.CATALOG.sections,
    Section(
        "Changes since the baseline",
        Entry(
            "gpu_disappeared",
            "fail",
            "A GPU of the baseline is gone. GPUs are known by their UUIDs.",
            "Reboot, then call hardware service. If it was replaced, resume the node by hand.",
        ),
        Entry(
            "ecc_mode_changed",
            "fail",
            "ECC was turned on or off, and nobody had asked for it.",
            "Set it back with nvidia-smi -e, and reboot.",
        ),
        Entry(
            "mig_changed",
            "fail",
            "The MIG mode or the slices differ.",
            "Restore the MIG layout, then restart slurmd.",
            classes=("may settle",),
        ),
        Entry(
            "mode_changed",
            "warn",
            "Persistence or compute mode differs, or a pending change was applied.",
            "Unless it is intended, have a service set the mode at boot.",
        ),
        Entry(
            "setting_changed",
            "warn",
            "A power limit, a clock or another setting of nvidia-smi differs.",
            "Unless it is intended, have a service set it at boot.",
        ),
        Entry(
            "parameter_changed",
            "warn",
            "A module parameter that the site sets differs.",
            "Unless it is intended, set it in /etc/modprobe.d and rebuild the initramfs.",
        ),
        Entry(
            "module_lost",
            "fail",
            "A module that uses the driver, such as nvidia_fs or gdrdrv, is no longer loaded.",
            "Rebuild the module against this driver, and see that it is loaded at boot.",
            classes=("may settle",),
        ),
        Entry(
            "service_lost",
            "fail",
            "Fabric Manager, the NVLink subnet manager or nvidia-gridd no longer runs.",
            "Read its journal, and see that it is enabled and of the driver's version.",
            classes=("may settle",),
        ),
        Entry(
            "service_stopped",
            "warn",
            "Another of NVIDIA's daemons no longer runs.",
            "Read its journal, and see that it is enabled.",
            classes=("may settle",),
        ),
        Entry(
            "not_started_at_boot",
            "warn",
            "A daemon or an IMEX channel is gone that no boot would bring back.",
            "Nothing, if each job starts it. Otherwise have a service do so at boot.",
        ),
        Entry(
            "imex_lost",
            "fail",
            "The IMEX daemon or a channel is gone, so NVLink does not work between nodes.",
            "Read nvidia-imex's log, and see that the daemon and its channels come up at boot.",
            classes=("may settle",),
        ),
        Entry(
            "nvlink_domain_changed",
            "fail",
            "The GPU's cluster UUID or clique differs.",
            "Compare with the rack's other nodes, and have the NVLink partition restored.",
        ),
        Entry(
            "peermem_lost",
            "fail",
            "GPUDirect RDMA's module is no longer loaded.",
            "Run modprobe nvidia_peermem. If that fails, rebuild the driver against OFED.",
            classes=("may settle",),
        ),
        Entry(
            "infiniband_lost",
            "fail",
            "An InfiniBand port is no longer active.",
            "Check the port with ibstat, and that OFED's modules loaded.",
            classes=("may settle",),
        ),
        Entry(
            "mount_lost",
            "fail",
            "A network file system is no longer mounted.",
            "Mount it, and see that it is mounted at boot.",
            classes=("may settle",),
        ),
        Entry(
            "library_lost",
            "warn",
            "A driver library is gone; slurmd may load NVML as libnvidia-ml.so.",
            "Install the package that has it, then restart slurmd.",
        ),
        intro="[The baseline](baseline.md) is what the check saw on the node before the update.",
    ),
    Section(
        "The site's checks",
        Entry("health_check_failed", "fail", "Slurm's HealthCheckProgram failed or hung.", "Mend what it reports."),
        Entry("site_command_failed", "fail", "One of the site's commands failed or hung.", "Mend what it reports."),
        Entry(
            "dcgm_warning",
            "warn",
            "dcgmi diag warned of something that does not make a GPU unfit.",
            "Run dcgmi diag by hand, and read its warning.",
        ),
        Entry(
            "dcgm_failed",
            "fail",
            "dcgmi diag failed a test, or ran none.",
            "Run dcgmi diag by hand, and follow its advice.",
        ),
    ),
)

finding = CATALOG.finding
MAY_SETTLE = CATALOG.codes("may settle")
WILL_NOT_SETTLE = CATALOG.codes("will not settle")
