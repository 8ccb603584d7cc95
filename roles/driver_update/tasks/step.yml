---
- name: Take the step on the node
  gpufleet.driver.rollout:
    step: work
  timeout: "{{ _driver_update_node.seconds }}"

- name: Record it, and learn the next
  gpufleet.driver.rollout:
    step: record
  delegate_to: "{{ _driver_update_node.slurm_host }}"
