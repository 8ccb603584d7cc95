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
        description: In `check.yml`, make torch raise its "inconsistent 0 params" error. Implies simulation.
      gpu_check_timeout:
        type: raw
        default: 5m
        description: The longest that the probe, or one of the site's checks, may take.
      gpu_check_commands:
        type: list
        elements: str
        default: []
        description: The site's own checks, as command lines that run as root and must exit 0.
      gpu_check_dcgm_level:
        type: int
        default: 0
        choices: [0, 1, 2, 3, 4]
        description: The level of `dcgmi diag` to add to the gate. 0 is none.
