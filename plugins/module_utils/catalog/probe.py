"""What the probe can find, on top of a reading: the findings of probe/."""

from __future__ import annotations

from . import reading
from .entry import Catalog, Entry, Section

CATALOG = Catalog(
    *reading.CATALOG.sections,
    Section(
        "The probe's surroundings",
        Entry(
            "node_busy",
            "fail",
            "The node has Slurm jobs, so it cannot be probed, rebooted or have its packages changed.",
            "Check again when the node is empty.",
            classes=("environment",),
        ),
        Entry(
            "gpu_in_use",
            "fail",
            "Another process computes on the GPU.",
            "Find out whose process it is, and check again when it has ended.",
            classes=("environment",),
        ),
        Entry(
            "user_unusable",
            "fail",
            "The probe's user is unknown, or the check does not run as root.",
            "Correct gpu_check_user, or run the check as root.",
            classes=("environment", "may settle"),
        ),
        Entry(
            "python_untrusted",
            "fail",
            "Root would run a Python that other users can change.",
            "Set gpu_check_user to an account that only administrators control.",
            classes=("environment",),
        ),
        Entry(
            "python_failed",
            "fail",
            "The Python command did not start the probe.",
            "Correct gpu_check_python, and try it by hand as gpu_check_user.",
            classes=("environment",),
        ),
        Entry(
            "torch_unusable",
            "fail",
            "torch is missing, older than 1.12, or built without CUDA, NCCL or this GPU.",
            "Point gpu_check_python at a Python with a suitable torch.",
            classes=("environment",),
        ),
        Entry(
            "cuda_started_early",
            "fail",
            "The Python starts CUDA before the probe forks its ranks.",
            "Remove the call to CUDA from that Python's start-up code, such as sitecustomize.py.",
            classes=("environment",),
        ),
        Entry(
            "probe_killed",
            "fail",
            "Something else killed the probe with SIGKILL or SIGTERM, also when it was repeated.",
            "Exempt gpu_check_user from whatever kills processes outside jobs, or free some memory.",
            classes=("environment",),
        ),
        Entry(
            "device_unknown",
            "fail",
            "A bus id in `gpu_check_devices` is no NVIDIA GPU of this node.",
            "Correct gpu_check_devices. If it is right, the GPU has left the bus.",
        ),
        Entry(
            "torch_too_new",
            "fail",
            "torch needs a later driver.",
            "Use a torch that both the old and the new driver can run.",
            classes=("environment",),
        ),
        Entry(
            "wrong_libcuda",
            "fail",
            "The libcuda that was loaded does not fit the driver (CUDA 803, 804), is a stub, or is missing.",
            "Let the Python load the driver's own libcuda: see LD_LIBRARY_PATH and container flags.",
            classes=("environment",),
        ),
        Entry(
            "site_check_missing",
            "fail",
            "A program or script of the site's checks does not exist, or bash cannot read one of the commands.",
            "Install it, or correct the variable that names it.",
        ),
        Entry(
            "simulation_on_real_gpu",
            "fail",
            "Simulation was asked for on a node with an NVIDIA device.",
            "Turn gpu_check_simulate off for this node.",
        ),
        intro="The probe is the small training run that [tests every GPU](checks.md#proved-on-every-gpu). These "
        "keep it from running.",
    ),
    Section(
        "The probe",
        Entry(
            "cuda_unknown_error",
            "fail",
            "CUDA gave error 999; often nvidia_uvm is stale or /dev/nvidia-uvm is missing.",
            "Run nvidia-modprobe -u -c 0, or reboot.",
        ),
        Entry(
            "context_failed",
            "fail",
            "A GPU gave no context, or failed its first kernel.",
            "Read the kernel log, then reboot and check again.",
            classes=("diagnosed",),
        ),
        Entry(
            "loading_mode_wrong",
            "fail",
            "The driver did not load modules in the mode that was asked for.",
            "Find what forces the mode, such as a preloaded library, and remove it.",
        ),
        Entry(
            "eager_not_in_jobs",
            "fail",
            "The node is to serve with EAGER, and its jobs do not get it.",
            "Restart slurmd, and see that its TaskProlog has our line.",
        ),
        Entry(
            "collective_wrong",
            "fail",
            "An all-gather or an all-reduce delivered wrong values.",
            "Keep jobs off the node, and follow the cause_ finding.",
            classes=("diagnosed", "ddp fault"),
        ),
        Entry(
            "ddp_failed",
            "fail",
            "A collective, DDP's start or the training step raised an error.",
            "Keep jobs off the node, and follow the cause_ finding or the log.",
            classes=("diagnosed", "ddp fault"),
        ),
        Entry(
            "training_wrong",
            "fail",
            "The training step changed nothing, was not finite, or left the ranks with different weights.",
            "Keep jobs off the node, and follow the cause_ finding.",
            classes=("diagnosed",),
        ),
        Entry(
            "rank_hung",
            "fail",
            "No rank moved on in time.",
            "Follow the cause_ finding. On a very slow node, raise the timeout.",
            classes=("diagnosed", "ddp fault"),
        ),
        Entry(
            "rank_died",
            "fail",
            "A rank crashed.",
            "Look in the kernel log for an Xid, and read the probe's log.",
            classes=("diagnosed",),
        ),
        Entry(
            "rank_unkillable",
            "fail",
            "A rank is stuck inside the driver.",
            "Reboot the node; it may need a power cycle.",
        ),
        Entry(
            "matmul_failed",
            "fail",
            "A matmul failed or gave a wrong answer.",
            "Call hardware service, unless the old driver passes.",
        ),
        Entry(
            "memory_failed",
            "fail",
            "The test of the GPU's memory failed, or read back a wrong pattern.",
            "Call hardware service, unless the old driver passes.",
            classes=("memory fault",),
        ),
        Entry(
            "memory_not_swept",
            "fail",
            "Less than 90% of the free memory could be allocated.",
            "Find what else takes the GPU's memory, and check again.",
        ),
        Entry(
            "host_to_device_failed",
            "fail",
            "A copy from the host failed or arrived changed.",
            "Look for PCIe and IOMMU errors in the kernel log.",
        ),
        Entry(
            "nccl_warning",
            "fail",
            "NCCL warned of something that is not known to be harmless.",
            "Read the probe's log, then reboot and check again.",
        ),
        Entry(
            "nccl_warning_harmless",
            "info",
            "NCCL warned of something that it [works around](checks.md#nccls-warnings).",
            "Nothing.",
        ),
        Entry(
            "probe_incomplete",
            "fail",
            "The probe was cut off, or its evidence has gaps.",
            "Read the probe's log, and check again.",
        ),
        Entry(
            "job_left_nothing",
            "fail",
            "The probe job did not run here, or not in this boot.",
            "See what became of the job with sacct and in slurmd's log.",
        ),
        Entry(
            "rate_dropped",
            "fail",
            "A rate is well below the baseline in three measurements.",
            "Suspect the driver. Compare clocks and power limits with those before.",
        ),
        Entry(
            "rate_lagging",
            "fail",
            "A GPU is well behind its neighbours in three measurements.",
            "Check its cooling, power limit and slot.",
        ),
        intro="A rank is one of the probe's processes, and works on one GPU.",
    ),
    Section(
        "Through the network adapters",
        Entry(
            "rdma_lost",
            "fail",
            "NCCL used RDMA before, and now uses sockets.",
            "Check that the adapters' modules loaded, and read NCCL's NET lines in the probe's log.",
        ),
        Entry(
            "gpudirect_lost",
            "fail",
            "A GPU's traffic now passes through the host's memory.",
            "Load nvidia_peermem, or use the open kernel module for DMA-BUF. Suspect the driver.",
        ),
        Entry(
            "nic_wrong",
            "fail",
            "The all-reduce gave wrong sums.",
            "Keep jobs off the node. Suspect the driver, then PCIe's relaxed ordering.",
        ),
        Entry(
            "nic_failed",
            "fail",
            "The all-reduce hung, crashed or gave an error, or NCCL logged no network connection.",
            "Read the probe's log, and check the fabric, ACS and the IOMMU. Else suspect the driver.",
        ),
        intro="Each of these needs a baseline in which [that stage](checks.md#through-the-network-adapters) worked."
        " A low rate is `rate_dropped`.",
    ),
    Section(
        "Why DDP failed",
        Entry(
            "cause_lazy_loading",
            "info",
            "The probe passed when it was retried with CUDA_MODULE_LOADING=EAGER.",
            "Give jobs EAGER with eager.yml until the driver is updated.",
        ),
        Entry(
            "cause_peer_to_peer",
            "info",
            "The probe passed when it was retried without peer-to-peer transfers.",
            "Check ACS and the IOMMU. A fix made with setpci is lost at each reboot.",
        ),
        Entry(
            "cause_collective",
            "info",
            "Each GPU passes alone, but they fail together.",
            "Check NVLink, Fabric Manager, /dev/shm and the NCCL settings.",
        ),
        Entry(
            "cause_one_gpu",
            "info",
            "This GPU fails alone, and others pass.",
            "Reboot. If this GPU still fails, call hardware service.",
        ),
        Entry(
            "cause_unknown",
            "info",
            "No retry passed, or time ran out.",
            "Read the probe's log. Suspect the driver or torch before the hardware.",
        ),
        intro="After a failure the probe is [retried in other ways](checks.md#diagnosed). These tell what came of "
        "that.",
    ),
    Section(
        "What was not probed",
        Entry(
            "probe_not_run",
            "info",
            "The node was only read, or has no usable GPU.",
            "Run the full check when the node is empty and its GPUs answer.",
        ),
        Entry(
            "gpu_not_probed",
            "warn",
            "There are fewer ranks than GPUs, or the GPU is unusable.",
            "Leave ranks unset to probe every GPU.",
        ),
        Entry(
            "gpu_left_out",
            "info",
            "Slurm does not offer the GPU, the site did not name it, or it is a display adapter.",
            "Nothing. To probe it, name the GPUs in gpu_check_devices.",
        ),
        Entry("simulated", "info", "The probe ran on the CPU.", "Turn simulation off to check real GPUs."),
    ),
)

finding = CATALOG.finding
ENVIRONMENT_FAULTS = CATALOG.codes("environment")
