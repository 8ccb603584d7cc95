---
- name: Borrow the node from Slurm, if it is idle
  gpufleet.driver.rollout:
    step: borrow
  delegate_to: "{{ _gpu_check_node.lender }}"
  become: true

- name: Probe it, or only read it
  gpufleet.driver.rollout:
    step: check
  become: "{{ _gpu_check_node.check_as_root }}"
  timeout: "{{ _gpu_check_node.check_seconds }}"
  ignore_errors: true # noqa: ignore-errors (the node must be handed back)

- name: Hand it back, and tell what was found
  gpufleet.driver.rollout:
    step: diagnose
  delegate_to: "{{ _gpu_check_node.lender }}"
  become: true
