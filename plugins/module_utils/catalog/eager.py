"""The findings of eager/. Each call gives its own, more specific, action."""

from __future__ import annotations

from .entry import Catalog, Entry, Section

CATALOG = Catalog(
    Section(
        "Giving jobs EAGER",
        Entry(
            "eager_not_hooked",
            "fail",
            "Jobs do not get EAGER yet, as `slurm.conf` is not the node's own to change. An update goes on without it.",
            "Add the line that the finding gives.",
        ),
        Entry("eager_no_gpu", "info", "The host has no NVIDIA GPU, and is left alone.", "Nothing."),
        Entry(
            "eager_no_slurmd",
            "fail",
            "The host has no slurmd, running or installed. Nothing was changed.",
            "Leave the host out, or install slurmd on it first.",
        ),
        Entry(
            "eager_no_conf",
            "fail",
            "No `slurm.conf` was found. Nothing was changed.",
            "Start slurmd, or set driver_update_slurm_conf.",
        ),
        Entry(
            "eager_needs_restart",
            "warn",
            "slurmd could not safely be told to read its configuration again.",
            "Restart slurmd when that is safe.",
        ),
    ),
)
