---
# A busy production site on Slurm 24.11, updated with no settings but those that have no default.
ansible:
  env:
    LAB_OPTIONS: --site --nodes 2 --suite ${LAB_SUITE:-trixie}
