---
# The fleet scenario on Slurm 24.11.
ansible:
  env:
    LAB_OPTIONS: --nodes 6 --suite trixie
  playbooks:
    prepare: ../fleet/prepare.yml
    converge: ../fleet/converge.yml
verifier:
  directory: ../fleet
