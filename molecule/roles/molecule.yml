---
# Each stand-alone role in a play of its own, and a second run that changes nothing.
ansible:
  env:
    LAB_OPTIONS: --nodes 1
scenario:
  test_sequence: [create, converge, idempotence, verify, destroy]
