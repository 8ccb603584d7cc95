---
argument_specs:
  main:
    short_description: Give a node's Slurm jobs CUDA_MODULE_LOADING=EAGER, or stop doing so
    options:
      slurm_eager_state:
        type: str
        default: present
        choices: [present, absent]
        description: Whether new job steps get `CUDA_MODULE_LOADING=EAGER`.
      slurm_eager_conf:
        type: str
        description: The node's `slurm.conf`. By default, the one that its slurmd reads.
