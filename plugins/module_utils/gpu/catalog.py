"""Every finding of the gate, with its severity and what to do about it. docs/findings.md gives the causes."""

from __future__ import annotations

from typing import Iterable

from ..findings import Finding, Severity

MESSAGE_LIMIT = 1000  # characters
FINDINGS_LIMIT = 200

CATALOG: dict[str, tuple[Severity, str]] = {
    # The driver
    "nvidia_smi_missing": ("fail", "Install the driver's utilities, or put nvidia-smi on the PATH."),
    "nvidia_smi_hung": ("fail", "Reboot the node; it may need a power cycle."),
    "nvidia_smi_unreadable": ("fail", "Run nvidia-smi -q -x by hand. If its output is damaged, reinstall the driver."),
    "nvidia_smi_failed": ("fail", "Read the kernel log, then reboot the node."),
    "nvidia_smi_warning": ("warn", "Run nvidia-smi by hand, and read its warning."),
    "driver_mismatch": (
        "fail",
        "Reboot the node; never force the module out. Keep unattended upgrades off the driver.",
    ),
    "driver_install_broken": ("fail", "Install one version of all driver packages. A reboot alone will not help."),
    "api_mismatch": ("warn", "Tell the owner of the program, often a container, that it brings its own libraries."),
    "module_not_built": ("fail", "Install the running kernel's headers, run dkms autoinstall and read its make.log."),
    "module_not_loaded": ("fail", "Run modprobe nvidia and read the kernel log."),
    "module_not_on_disk": ("warn", "Reinstall the driver before the next reboot."),
    "module_signature_rejected": ("fail", "Enrol the signing key, or install signed modules. A reboot will not help."),
    "other_driver_bound": ("fail", "Blacklist that driver, rebuild the initramfs and reboot."),
    "gpu_unsupported": ("fail", "Install a driver that supports this GPU."),
    "version_wrong": ("fail", "Reboot. If the old version loads again, rebuild the initramfs."),
    "kernel_oops": ("fail", "Reboot. If it is new since the update, suspect the driver."),
    "driver_error": ("fail", "Reboot and check again. If it is new since the update, suspect the driver."),
    "driver_warning": ("warn", "Nothing, unless it keeps coming or is new since the update."),
    "kernel_log_unreadable": ("fail", "Run the check as root."),
    "kernel_log_incomplete": ("warn", "Check again after a reboot, or enlarge log_buf_len."),
    # The GPUs
    "gpu_lost": ("fail", "Reboot once. If it recurs or the GPU stays away, call hardware service."),
    "gpu_missing": ("fail", "Read the kernel log and reboot. If it stays away, call hardware service."),
    "gpu_unbound": ("fail", "Read the kernel log, then power-cycle the node. If it stays, call hardware service."),
    "display_adapter_unused": ("info", "Nothing, unless jobs are meant to use it."),
    "gpu_count_low": ("fail", "Bring the GPUs or MIG slices back, then restart slurmd."),
    "gpu_count_high": ("warn", "Compare the node with its Gres in slurm.conf."),
    "gpu_init_failed": ("fail", "Power-cycle the node. If it is new since the update, suspect the driver."),
    "gpu_unreadable": ("fail", "Run the check as root. If it stays unreadable, reboot."),
    "reset_required": ("fail", "Reboot the node and check again."),
    "power_cable": ("fail", "Have the GPU's power cables checked."),
    "inforom_corrupt": ("fail", "Call hardware service: the GPU's error records cannot be trusted."),
    "hardware_slowdown": ("fail", "Have the cooling and the power supplies checked."),
    "compute_prohibited": ("fail", "Run nvidia-smi -c DEFAULT."),
    "vgpu_unlicensed": ("fail", "Read nvidia-gridd's log, and check its token and the licence server."),
    "mig_empty": ("fail", "Create the slices, and have a service do so at boot."),
    "mode_change_pending": ("warn", "Undo it with nvidia-smi, unless it is intended."),
    # Memory
    "ecc_uncorrected": ("fail", "Reboot and check again. If it recurs, call hardware service."),
    "ecc_history": ("warn", "Nothing, unless the count rises."),
    "ecc_unknown": ("warn", "Nothing. Only the lifetime counters and the kernel log can show errors here."),
    "ecc_rose": ("fail", "Call hardware service: the memory is degrading."),
    "remap_pending": ("fail", "Reboot and check again."),
    "remap_failed": ("fail", "Call hardware service. A reboot is no cure."),
    "retirement_pending": ("fail", "Reboot and check again."),
    "repair_pending": ("fail", "Reboot and check again."),
    "memory_worn_out": ("fail", "Call hardware service."),
    # Links
    "fabric_not_ready": ("fail", "Read Fabric Manager's log, then reboot. Restarting only the service can break NCCL."),
    "fabric_unhealthy": ("fail", "Read Fabric Manager's log, then reboot. If it stays, call hardware service."),
    "fabric_manager_down": ("fail", "Enable nvidia-fabricmanager, then reboot."),
    "fabric_manager_mismatch": (
        "fail",
        "Install Fabric Manager at the driver's exact version. A reboot will not help.",
    ),
    "nvlink_down": ("fail", "Reboot. If the link stays down, call hardware service."),
    "nvlink_slow": ("fail", "Reboot. If the link stays slow, call hardware service."),
    "imex_mismatch": ("fail", "Install nvidia-imex at the driver's exact version."),
    "links_uneven": ("warn", "Unless the node is built that way, have the GPU reseated."),
    "pcie_error": ("fail", "Power-cycle the node. If it recurs, have the GPU and its riser reseated."),
    "pcie_narrowed": ("fail", "Power-cycle the node. If it stays narrow, have the GPU reseated."),
    # Xids
    "xid_application": ("info", "Nothing: the program was at fault."),
    "xid_repeating": ("warn", "Watch this GPU, and run dcgmi diag -r 3 on it."),
    "xid_from_probe": ("fail", "Reboot and check again. If it is new since the update, suspect the driver."),
    "xid_harmless": ("info", "Nothing."),
    "xid_warning": ("warn", "Nothing, unless it keeps coming."),
    "xid_memory": ("fail", "Reboot and check again. If it recurs, call hardware service."),
    "xid_firmware": ("fail", "Reboot. If it is new since the update, suspect the driver."),
    "xid_nvlink": ("fail", "Reboot. If it recurs, call hardware service."),
    "xid_other": ("fail", "Look the Xid up in NVIDIA's catalogue, then reboot and check again."),
    "sxid_fatal": ("fail", "Reboot. If it recurs, call hardware service."),
    # The probe's surroundings
    "node_busy": ("fail", "Check again when the node is empty."),
    "gpu_in_use": ("fail", "Find out whose process it is, and check again when it has ended."),
    "user_unusable": ("fail", "Correct gpu_check_user, or run the check as root."),
    "python_untrusted": ("fail", "Set gpu_check_user to an account that only administrators control."),
    "python_failed": ("fail", "Correct gpu_check_python, and try it by hand as gpu_check_user."),
    "torch_unusable": ("fail", "Point gpu_check_python at a Python with a suitable torch."),
    "cuda_started_early": (
        "fail",
        "Remove the call to CUDA from that Python's start-up code, such as sitecustomize.py.",
    ),
    "probe_killed": ("fail", "Exempt gpu_check_user from whatever kills processes outside jobs, or free some memory."),
    "device_unknown": ("fail", "Correct gpu_check_devices. If it is right, the GPU has left the bus."),
    "torch_too_new": ("fail", "Use a torch that both the old and the new driver can run."),
    "wrong_libcuda": ("fail", "Let the Python load the driver's own libcuda: see LD_LIBRARY_PATH and container flags."),
    "gpus_hidden": (
        "fail",
        "Check the rights on /dev/nvidia*, the login's cgroup, the container's flags and gres.conf.",
    ),
    "site_check_missing": ("fail", "Install it, or correct the variable that names it."),
    "simulation_on_real_gpu": ("fail", "Turn gpu_check_simulate off for this node."),
    # The probe
    "cuda_unknown_error": ("fail", "Run nvidia-modprobe -u -c 0, or reboot."),
    "context_failed": ("fail", "Read the kernel log, then reboot and check again."),
    "loading_mode_wrong": ("fail", "Find what forces the mode, such as a preloaded library, and remove it."),
    "eager_not_in_jobs": ("fail", "Restart slurmd, and see that its TaskProlog has our line."),
    "collective_wrong": ("fail", "Keep jobs off the node, and follow the cause_ finding."),
    "ddp_failed": ("fail", "Keep jobs off the node, and follow the cause_ finding or the log."),
    "training_wrong": ("fail", "Keep jobs off the node, and follow the cause_ finding."),
    "rank_hung": ("fail", "Follow the cause_ finding. On a very slow node, raise the timeout."),
    "rank_died": ("fail", "Look in the kernel log for an Xid, and read the probe's log."),
    "rank_unkillable": ("fail", "Reboot the node; it may need a power cycle."),
    "matmul_failed": ("fail", "Call hardware service, unless the old driver passes."),
    "memory_failed": ("fail", "Call hardware service, unless the old driver passes."),
    "memory_not_swept": ("fail", "Find what else takes the GPU's memory, and check again."),
    "host_to_device_failed": ("fail", "Look for PCIe and IOMMU errors in the kernel log."),
    "nccl_warning": ("fail", "Read the probe's log, then reboot and check again."),
    "nccl_warning_harmless": ("info", "Nothing."),
    "probe_incomplete": ("fail", "Read the probe's log, and check again."),
    "job_left_nothing": ("fail", "See what became of the job with sacct and in slurmd's log."),
    "rate_dropped": ("fail", "Suspect the driver. Compare clocks and power limits with those before."),
    "rate_lagging": ("fail", "Check its cooling, power limit and slot."),
    # Through the network adapters
    "rdma_lost": ("fail", "Check that the adapters' modules loaded, and read NCCL's NET lines in the probe's log."),
    "gpudirect_lost": ("fail", "Load nvidia_peermem, or use the open kernel module for DMA-BUF. Suspect the driver."),
    "nic_wrong": ("fail", "Keep jobs off the node. Suspect the driver, then PCIe's relaxed ordering."),
    "nic_failed": ("fail", "Read the probe's log, and check the fabric, ACS and the IOMMU. Else suspect the driver."),
    # Why DDP failed
    "cause_lazy_loading": ("info", "Give jobs EAGER with eager.yml until the driver is updated."),
    "cause_peer_to_peer": ("info", "Check ACS and the IOMMU. A fix made with setpci is lost at each reboot."),
    "cause_collective": ("info", "Check NVLink, Fabric Manager, /dev/shm and the NCCL settings."),
    "cause_one_gpu": ("info", "Reboot. If this GPU still fails, call hardware service."),
    "cause_unknown": ("info", "Read the probe's log. Suspect the driver or torch before the hardware."),
    # Changes since the baseline
    "gpu_disappeared": ("fail", "Reboot, then call hardware service. If it was replaced, resume the node by hand."),
    "ecc_mode_changed": ("fail", "Set it back with nvidia-smi -e, and reboot."),
    "mig_changed": ("fail", "Restore the MIG layout, then restart slurmd."),
    "mode_changed": ("warn", "Unless it is intended, have a service set the mode at boot."),
    "setting_changed": ("warn", "Unless it is intended, have a service set it at boot."),
    "parameter_changed": ("warn", "Unless it is intended, set it in /etc/modprobe.d and rebuild the initramfs."),
    "module_lost": ("fail", "Rebuild the module against this driver, and see that it is loaded at boot."),
    "service_lost": ("fail", "Read its journal, and see that it is enabled and of the driver's version."),
    "service_stopped": ("warn", "Read its journal, and see that it is enabled."),
    "not_started_at_boot": ("warn", "Nothing, if each job starts it. Otherwise have a service do so at boot."),
    "imex_lost": ("fail", "Read nvidia-imex's log, and see that the daemon and its channels come up at boot."),
    "nvlink_domain_changed": ("fail", "Compare with the rack's other nodes, and have the NVLink partition restored."),
    "peermem_lost": ("fail", "Run modprobe nvidia_peermem. If that fails, rebuild the driver against OFED."),
    "infiniband_lost": ("fail", "Check the port with ibstat, and that OFED's modules loaded."),
    "mount_lost": ("fail", "Mount it, and see that it is mounted at boot."),
    "library_lost": ("warn", "Install the package that has it, then restart slurmd."),
    "cdi_broken": ("fail", "Correct the file, or make it anew with nvidia-ctk cdi generate."),
    "cdi_stale": ("warn", "Correct or remove the file: containers that use it do not start."),
    "cdi_refreshed": ("info", "Nothing."),
    "cdi_not_refreshed": ("warn", "Correct the file by hand, or mend what keeps nvidia-ctk from making it."),
    # The site's checks
    "health_check_failed": ("fail", "Mend what it reports."),
    "site_command_failed": ("fail", "Mend what it reports."),
    "dcgm_warning": ("warn", "Run dcgmi diag by hand, and read its warning."),
    "dcgm_failed": ("fail", "Run dcgmi diag by hand, and follow its advice."),
    # What was not checked
    "not_measured": ("info", "Nothing. This is neither a pass nor a failure of that check."),
    "probe_not_run": ("info", "Run the full check when the node is empty and its GPUs answer."),
    "gpu_not_probed": ("warn", "Leave ranks unset to probe every GPU."),
    "gpu_left_out": ("info", "Nothing. To probe it, name the GPUs in gpu_check_devices."),
    "simulated": ("info", "Turn simulation off to check real GPUs."),
}

# These keep the probe from the GPUs, and say nothing about the GPUs or the driver.
ENVIRONMENT_FAULTS = {
    *("node_busy", "gpu_in_use", "user_unusable", "python_untrusted", "python_failed"),
    *("torch_unusable", "torch_too_new", "wrong_libcuda", "gpus_hidden", "cuda_started_early", "probe_killed"),
}
# What a node that has just booted may still be starting.
MAY_SETTLE = {
    *("module_not_loaded", "nvidia_smi_failed", "fabric_not_ready", "fabric_manager_down", "peermem_lost"),
    *("infiniband_lost", "mount_lost", "mig_empty", "mig_changed", "user_unusable"),
    *("vgpu_unlicensed", "module_lost", "service_lost", "service_stopped", "imex_lost", "cdi_broken"),
}
# With one of these, waiting is pointless.
WILL_NOT_SETTLE = {
    *("driver_mismatch", "driver_install_broken", "version_wrong", "module_not_built", "module_signature_rejected"),
    *("other_driver_bound", "gpu_unsupported", "nvidia_smi_missing", "nvidia_smi_hung", "gpu_lost", "gpu_init_failed"),
    *("fabric_manager_mismatch", "imex_mismatch", "gpu_unbound"),
}


def finding(code: str, message: str, gpu: str | None = None, subject: str = "") -> Finding:
    severity, action = CATALOG[code]
    printable = "".join(character if character.isprintable() else " " for character in message[:MESSAGE_LIMIT])
    return Finding(code, severity, printable, action, gpu, subject)


def tidy(findings: Iterable[Finding]) -> list[Finding]:
    """Each finding once and the worst first, so that the limit can never drop the last failure."""
    order = ("fail", "warn", "info")
    return sorted(dict.fromkeys(findings), key=lambda found: order.index(found.severity))[:FINDINGS_LIMIT]
