"""The findings of rollout/. Each call gives its own, more specific, action."""

from __future__ import annotations

from .entry import Catalog, Entry, Section

CATALOG = Catalog(
    Section(
        "Before a node is taken",
        Entry(
            "wrong_machine",
            "fail",
            "The host that answers has another name than the Slurm node.",
            "Correct the inventory, or set driver_update_slurm_name for it.",
        ),
        Entry(
            "version_disagrees",
            "fail",
            "Two nodes resolved one branch to different versions at the same time.",
            "Run again.",
        ),
        Entry(
            "job_refused",
            "fail",
            "No partition of the node would run [the probe's job](site.md#the-probes-job).",
            "Read each partition's reason in the finding, and set what it says.",
        ),
        Entry(
            "power_saving",
            "fail",
            "Slurm could [switch the node off](site.md#power-saving), and cannot be told not to.",
            "Exclude the node from power saving in slurm.conf, run scontrol reconfigure, and run again.",
        ),
        Entry(
            "reserved",
            "fail",
            "The node is in a standing reservation.",
            "Add that reservation to driver_update_ignore_reservations.",
        ),
        Entry(
            "reservation_script",
            "fail",
            "The site's `ResvProlog` or `ResvEpilog` would run for [our reservations](site.md#reservations).",
            "Have the script pass over our reservations, as the finding says.",
        ),
        Entry(
            "no_job_gate",
            "warn",
            "Reservations are off, so the probe does not run as a Slurm job.",
            "Allow reservations, or give driver_update_reservation.",
        ),
    ),
    Section(
        "While a node is taken",
        Entry(
            "unreachable",
            "fail",
            "ssh failed during a step, which could not be [repeated](how-it-works.md#when-a-step-is-disturbed).",
            "Look at the node's console, and run again.",
        ),
        Entry(
            "not_back",
            "fail",
            "The node did not come back from its reboot in time.",
            "Look at the node's console, and run again.",
        ),
        Entry(
            "wrong_boot",
            "fail",
            "The node did not reboot when it was told to, or rebooted by itself during the checks.",
            "Find out why, and run again.",
        ),
        Entry(
            "wrong_kernel",
            "fail",
            "After its reboot the node runs another kernel than it should. The right one did not boot, or did not "
            "stay up.",
            "Read the console's log, and the log of the boot before.",
        ),
        Entry(
            "step_crashed",
            "fail",
            "A task failed or timed out. It may be one of the site's own.",
            "Run with -v to see the task's output.",
        ),
        Entry(
            "no_proof",
            "fail",
            "A check said that it passed, but ran no probe, ran under EAGER, or saw another driver.",
            "Run the role as it was released, with no gpu_check_ variable that changes what the check does.",
        ),
        Entry(
            "slurm_registration",
            "fail",
            "slurmd did not register properly, even after a restart.",
            "Look in slurmd's log for too few GPUs, too little memory, or a missing NVML library.",
        ),
        Entry(
            "job_did_not_run",
            "fail",
            "The probe's job did not start or end in time, or another job could have started first.",
            "Look at the reason in the finding, at the Prolog and at other reservations.",
        ),
        Entry(
            "not_resumed",
            "fail",
            "The node passed, but Slurm did not put it back in service in time.",
            "Look at slurmd, and run again.",
        ),
    ),
)
