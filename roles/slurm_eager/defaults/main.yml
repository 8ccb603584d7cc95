---
# Made by `make docs` from roles/slurm_eager/meta/argument_specs.yml.

# Whether new job steps get `CUDA_MODULE_LOADING=EAGER`. One of `present`, `absent`.
slurm_eager_state: "present"

# The node's `slurm.conf`. By default, the one that its slurmd reads.
slurm_eager_conf: null
