---
galaxy_info:
  author: The gpufleet.driver maintainers
  description: Give a node's Slurm jobs CUDA_MODULE_LOADING=EAGER, or stop doing so
  license: GPL-3.0-or-later
  min_ansible_version: "2.16"

# Otherwise Ansible skips a second use under `roles:`.
allow_duplicates: true
