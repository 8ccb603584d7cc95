---
# Made by `make docs` from roles/driver_update/meta/argument_specs.yml.

# Required for an update: a branch (`"580"`) or a full version, in quotes. A branch is resolved once for each OS and
# source, and keeps that version.
driver_update_version: null

# A kernel to install in the same drain and reboot: a release as `uname -r` prints it, or `latest`. By default the
# kernel never changes.
driver_update_kernel: null

# Only these nodes, as a Slurm host range such as `gpu[01-08]`, or a list. An empty one is refused.
driver_update_nodes: null

# Whether to wait for jobs and for the window. With `false`, do what can be done now and exit.
driver_update_wait: true

# Clear a stopped rollout, and let rolled-back nodes be tried again.
driver_update_reset: false

# Let a node serve with EAGER, in place of holding it, if it passes the whole gate that way.
driver_update_accept_eager: false

# Do not compare the selected nodes with the GPUs, links and rates that they had before a repair. It needs `-l` or
# `driver_update_nodes`.
driver_update_hardware_changed: false

# For a host that is built differently from others with its GPUs. It is compared only with its own baseline.
driver_update_unlike_peers: false

# Nodes out of service at once: a count, or a percentage of Slurm's GPU nodes and of each partition. A count limits each
# partition too. With 4 of 100 nodes allowed out, a partition of 6 loses at most 3.
driver_update_max_unavailable: "10%"

# Nodes reserved at once. A reserved node starts only jobs that end in time.
driver_update_max_reserved: "50%"

# Failed nodes after which no new node starts.
driver_update_max_failures: 1

# The rollout stops once the updated nodes show that it costs more than this share of any rate.
driver_update_slowdown_margin: "2%"

# How long a canary serves real jobs before the rest of its kind start, such as `12h`. By default they start at once.
driver_update_soak: null

# No node starts before this. `"22:00"`, `"Sat 08:00 Europe/Berlin"`, an ISO date or time, `now`, or `4h` from now.
driver_update_window_start: null

# No node starts unless its slot ends by this. A time as for the start, or `4h` after the start.
driver_update_window_end: null

# The time that one node may need, rollback included.
driver_update_slot: "1h"

# A reservation of the site's to work inside. It is never altered.
driver_update_reservation: null

# The site's reservations to work beside, such as a standing one. They are never altered.
driver_update_ignore_reservations: []

# Wake nodes that Slurm's power saving has switched off, to update them.
driver_update_power_up: false

# With `false`, empty nodes by draining them. The probe's job then needs `driver_update_reservation`.
driver_update_use_reservations: true

# A list. A node whose drain reason starts with one of these is updated, and resumed if it passes. Empty means none.
driver_update_adoptable_reasons: ["Kill task failed"]

# The host that runs Slurm commands and keeps the rollout's state. By default, the first host of the group
# `slurm_controller`.
driver_update_slurm_host: null

# The folder of `scontrol` on that host, if it is not on root's path.
driver_update_slurm_bin: null

# Environment for Slurm's commands on that host, such as `SLURM_CONF`.
driver_update_slurm_env: {}

# The folder for the rollout's state on that host.
driver_update_state_dir: "/var/lib/gpufleet/rollout"

# The node's name in Slurm, if that is not its inventory name, short name or `ansible_host`.
driver_update_slurm_name: null

# The node's `slurm.conf`, for the mitigation. By default, the one that its slurmd reads.
driver_update_slurm_conf: null

# The account of the probe's job.
driver_update_job_account: null

# The QOS of the probe's job.
driver_update_job_qos: null

# The partition of the probe's job. By default, the first of the node's that accepts it.
driver_update_job_partition: null

# More `sbatch` options for the probe's job, over ours, such as `--comment=ops`. `--oversubscribe` replaces our
# `--exclusive`.
driver_update_job_options: []

# A Slurm feature that names each node's driver, such as `nvidia{branch}` or `nvidia{version}`. `remove` takes it away
# again.
driver_update_feature: null

# For `eager.yml`, `true` applies the mitigation and `false` removes it.
driver_update_eager: true

# The package source. By default, the one that the node has. One of `nvidia`, `ubuntu`, `ubuntu-server`, `debian`.
# driver_update_source:

# The kernel modules' flavour. By default, the one that the node has. One of `open`, `proprietary`.
# driver_update_flavour:

# How the modules are made. By default, as on the node. One of `dkms`, `precompiled`.
# driver_update_modules:

# The site's own package names, over the built-in ones.
driver_update_package_names: null

# Allow a reboot into another kernel than the running one. A rollback cannot undo that.
driver_update_allow_kernel_change: false

# Update a node even if no way back can be prepared.
driver_update_allow_no_rollback: false

# A task file that installs `driver_update_install_version`, in place of the package transaction.
driver_update_install_tasks: null

# A task file that goes back to `driver_update_install_version`.
driver_update_rollback_tasks: null

# A task file with a change of the site's own, such as firmware. It runs after our packages and before the reboot, once
# on each node.
driver_update_change_tasks: null

# A task file that takes that change back. Without one, a node that got worse is held.
driver_update_undo_tasks: null

# A task file that reboots the node, and returns once it is back.
driver_update_reboot_tasks: null

# A task file to run before the node is taken. If it fails, the node is refused.
driver_update_before_take_tasks: null

# A task file to run between a reboot and the checks. If it fails, so do the checks.
driver_update_after_reboot_tasks: null

# A task file to run once the node is back in service.
driver_update_after_resume_tasks: null

# A task file to run on the controller for each event, which it finds in `gpufleet_event`.
driver_update_notify_tasks: null

# The longest that the download, or the install, may take.
driver_update_install_timeout: "30m"

# The longest that a reboot may take.
driver_update_reboot_timeout: "20m"

# How long to wait after a reboot for what the baseline had, such as the fabric, daemons and mounts.
driver_update_settle_timeout: "5m"

# How long to wait for the Slurm host to answer, slurmd to register, or the probe's job to start.
driver_update_slurm_timeout: "10m"

# How often Slurm is polled while nodes wait.
driver_update_poll_interval: "15s"

# The folder on the controller for the report and the evidence.
driver_update_report_dir: "gpufleet-report"

# node_exporter's textfile folder on the controller, for a copy of the report's metrics.
driver_update_textfile_dir: null
