---
# Six busy nodes on Slurm 22.05: a killed controller, a bad driver, then a good one.
ansible:
  env:
    LAB_OPTIONS: --nodes 6 --suite ${LAB_SUITE:-bookworm}
