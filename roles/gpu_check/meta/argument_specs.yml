---
argument_specs:
  main:
    short_description: Diagnose one GPU node, and change nothing
    options:
      gpu_check_python:
        type: str
        default: python3
        description: >-
          The command line that starts a Python with torch 1.12 or later: a path, `apptainer exec --nv x.sif python`
          or `module load pytorch && python`.
      gpu_check_user:
        type: str
        description: >-
          The ordinary user who runs the probe and its Slurm job. By default root, which runs only a Python that no
          user can change.
      gpu_check_devices:
        type: list
        elements: str
        default: []
        description: >-
          The GPUs to probe, as PCI bus ids in quotes: `["0000:07:00.0", "0000:0f:00.0"]`. By default those that Slurm
          offers to jobs.
      gpu_check_simulate:
        type: bool
        default: false
        description: Run the probe on the CPU. A simulation refuses to change a host that has an NVIDIA device.
      gpu_check_simulate_bug:
        type: bool
        default: false
        description: In `check.yml` and the role, make torch raise its "inconsistent 0 params" error. Implies simulation.
      gpu_check_timeout:
        type: raw
        default: 5m
        description: The longest that the probe, or one of the site's checks, may take.
      gpu_check_commands:
        type: list
        elements: str
        default: []
        description: >-
          The site's own checks, as command lines that run as root and must exit 0. Preflight looks for their programs.
      gpu_check_dcgm_level:
        type: int
        default: 0
        choices: [0, 1, 2, 3, 4]
        description: The level of `dcgmi diag` to add to the gate. 0 is none.
      gpu_check_scope:
        type: str
        default: full
        choices: [full, read, auto, preflight]
        description: >-
          How much to check. `full` probes the GPUs, and fails a node that is in use. `read` only reads, which is safe
          beside jobs. `auto` reads a node that is in use, and probes any other. `preflight` finds out whether the
          probe could run.
      gpu_check_baseline:
        type: dict
        description: An earlier `gpufleet_check` of the same node. The node must still have what it had then.
      gpu_check_expected_gpus:
        type: int
        description: The number of GPUs that the node must have. Under MIG, count the slices.
      gpu_check_expected_version:
        type: raw
        description: The branch (`"580"`) or full version, in quotes, that must be loaded.
      gpu_check_health_check_program:
        type: str
        description: Slurm's `HealthCheckProgram`, which must exit 0.
      gpu_check_settle_timeout:
        type: raw
        default: 0s
        description: How long to wait after a reboot for what the baseline had, such as the fabric, daemons and mounts.
      gpu_check_must_pass:
        type: bool
        default: true
        description: Whether a node that does not pass fails the host. With `false`, read `gpufleet_check.passed`.
