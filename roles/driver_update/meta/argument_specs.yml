---
argument_specs:
  main:
    short_description: Update the NVIDIA driver on Slurm nodes
    options:
      driver_update_version:
        type: raw
        description: >-
          Required for an update: a branch (`"580"`) or a full version, in quotes. A branch is resolved once for each
          OS and source, and keeps that version.
      driver_update_kernel:
        type: str
        description: >-
          A kernel to install in the same drain and reboot: a release as `uname -r` prints it, or `latest`. By default
          the kernel never changes.
      driver_update_nodes:
        type: raw
        description: Only these nodes, as a Slurm host range such as `gpu[01-08]`, or a list. An empty one is refused.
      driver_update_wait:
        type: bool
        default: true
        description: Whether to wait for jobs and for the window. With `false`, do what can be done now and exit.
      driver_update_reset:
        type: bool
        default: false
        description: Clear a stopped rollout, and let rolled-back nodes be tried again.
      driver_update_accept_eager:
        type: bool
        default: false
        description: Let a node serve with EAGER, in place of holding it, if it passes the whole gate that way.
      driver_update_hardware_changed:
        type: bool
        default: false
        description: >-
          Do not compare the selected nodes with the GPUs, links and rates that they had before a repair. It needs `-l` or
          `driver_update_nodes`.
      driver_update_unlike_peers:
        type: bool
        default: false
        description: >-
          For a host that is built differently from others with its GPUs. It is compared only with its own baseline.
      driver_update_max_unavailable:
        type: raw
        default: 10%
        description: >-
          Nodes out of service at once: a count, or a percentage of Slurm's GPU nodes and of each partition. A count
          limits each partition too. With 4 of 100 nodes allowed out, a partition of 6 loses at most 3.
      driver_update_max_reserved:
        type: raw
        default: 50%
        description: Nodes reserved at once. A reserved node starts only jobs that end in time.
      driver_update_max_failures:
        type: raw
        default: 1
        description: Failed nodes after which no new node starts.
      driver_update_slowdown_margin:
        type: raw
        default: 2%
        description: The rollout stops once the updated nodes show that it costs more than this share of any rate.
      driver_update_soak:
        type: raw
        description: >-
          How long a canary serves real jobs before the rest of its kind start, such as `12h`. By default they start at
          once.
      driver_update_window_start:
        type: raw
        description: >-
          No node starts before this. `"22:00"`, `"Sat 08:00 Europe/Berlin"`, an ISO date or time, `now`, or `4h` from
          now.
      driver_update_window_end:
        type: raw
        description: No node starts unless its slot ends by this. A time as for the start, or `4h` after the start.
      driver_update_slot:
        type: raw
        default: 1h
        description: The time that one node may need, rollback included.
      driver_update_reservation:
        type: str
        description: A reservation of the site's to work inside. It is never altered.
      driver_update_ignore_reservations:
        type: list
        elements: str
        default: []
        description: The site's reservations to work beside, such as a standing one. They are never altered.
      driver_update_power_up:
        type: bool
        default: false
        description: Wake nodes that Slurm's power saving has switched off, to update them.
      driver_update_use_reservations:
        type: bool
        default: true
        description: With `false`, empty nodes by draining them. The probe's job then needs `driver_update_reservation`.
      driver_update_adoptable_reasons:
        type: raw
        default: [Kill task failed]
        description: >-
          A list. A node whose drain reason starts with one of these is updated, and resumed if it passes. Empty means
          none.
      driver_update_slurm_host:
        type: str
        description: >-
          The host that runs Slurm commands and keeps the rollout's state. By default, the first host of the group
          `slurm_controller`.
      driver_update_slurm_bin:
        type: str
        description: The folder of `scontrol` on that host, if it is not on root's path.
      driver_update_slurm_env:
        type: dict
        default: {}
        description: Environment for Slurm's commands on that host, such as `SLURM_CONF`.
      driver_update_state_dir:
        type: str
        default: /var/lib/gpufleet/rollout
        description: The folder for the rollout's state on that host.
      driver_update_slurm_name:
        type: str
        description: The node's name in Slurm, if that is not its inventory name, short name or `ansible_host`.
      driver_update_slurm_conf:
        type: str
        description: The node's `slurm.conf`, for the mitigation. By default, the one that its slurmd reads.
      driver_update_job_account:
        type: str
        description: The account of the probe's job.
      driver_update_job_qos:
        type: str
        description: The QOS of the probe's job.
      driver_update_job_partition:
        type: str
        description: The partition of the probe's job. By default, the first of the node's that accepts it.
      driver_update_job_options:
        type: list
        elements: str
        default: []
        description: >-
          More `sbatch` options for the probe's job, over ours, such as `--comment=ops`. `--oversubscribe` replaces our
          `--exclusive`.
      driver_update_feature:
        type: str
        description: >-
          A Slurm feature that names each node's driver, such as `nvidia{branch}` or `nvidia{version}`. `remove` takes it
          away again.
      driver_update_eager:
        type: bool
        default: true
        description: For `eager.yml`, `true` applies the mitigation and `false` removes it.
      driver_update_source:
        type: str
        choices: [nvidia, ubuntu, ubuntu-server, debian]
        description: The package source. By default, the one that the node has.
      driver_update_flavour:
        type: str
        choices: [open, proprietary]
        description: The kernel modules' flavour. By default, the one that the node has.
      driver_update_modules:
        type: str
        choices: [dkms, precompiled]
        description: How the modules are made. By default, as on the node.
      driver_update_package_names:
        type: dict
        description: The site's own package names, over the built-in ones.
      driver_update_allow_kernel_change:
        type: bool
        default: false
        description: Allow a reboot into another kernel than the running one. A rollback cannot undo that.
      driver_update_allow_no_rollback:
        type: bool
        default: false
        description: Update a node even if no way back can be prepared.
      driver_update_install_tasks:
        type: str
        description: A task file that installs `driver_update_install_version`, in place of the package transaction.
      driver_update_rollback_tasks:
        type: str
        description: A task file that goes back to `driver_update_install_version`.
      driver_update_change_tasks:
        type: str
        description: >-
          A task file with a change of the site's own, such as firmware. It runs after our packages and before the
          reboot, once on each node.
      driver_update_undo_tasks:
        type: str
        description: A task file that takes that change back. Without one, a node that got worse is held.
      driver_update_reboot_tasks:
        type: str
        description: A task file that reboots the node, and returns once it is back.
      driver_update_before_take_tasks:
        type: str
        description: A task file to run before the node is taken. If it fails, the node is refused.
      driver_update_after_reboot_tasks:
        type: str
        description: A task file to run between a reboot and the checks. If it fails, so do the checks.
      driver_update_after_resume_tasks:
        type: str
        description: A task file to run once the node is back in service.
      driver_update_notify_tasks:
        type: str
        description: A task file to run on the controller for each event, which it finds in `gpufleet_event`.
      driver_update_install_timeout:
        type: raw
        default: 30m
        description: The longest that the download, or the install, may take.
      driver_update_reboot_timeout:
        type: raw
        default: 20m
        description: The longest that a reboot may take.
      driver_update_settle_timeout:
        type: raw
        default: 5m
        description: How long to wait after a reboot for what the baseline had, such as the fabric, daemons and mounts.
      driver_update_slurm_timeout:
        type: raw
        default: 10m
        description: How long to wait for the Slurm host to answer, slurmd to register, or the probe's job to start.
      driver_update_poll_interval:
        type: raw
        default: 15s
        description: How often Slurm is polled while nodes wait.
      driver_update_report_dir:
        type: str
        default: gpufleet-report
        description: The folder on the controller for the report and the evidence.
      driver_update_textfile_dir:
        type: str
        description: node_exporter's textfile folder on the controller, for a copy of the report's metrics.
