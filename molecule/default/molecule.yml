---
# The demo's story beside a node that an administrator has drained, and a second run that changes nothing.
ansible:
  env:
    LAB_OPTIONS: --nodes 3
scenario:
  test_sequence: [create, prepare, converge, idempotence, verify, destroy]
