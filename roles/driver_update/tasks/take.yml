---
- name: Wait for the node's turn
  gpufleet.driver.rollout:
    step: take
  delegate_to: "{{ _driver_update_node.slurm_host }}"
