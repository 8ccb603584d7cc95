---
- name: Record the failure, and learn the next step
  gpufleet.driver.rollout:
    step: record
    result: "{{ ansible_failed_result }}"
  delegate_to: "{{ _driver_update_node.slurm_host }}"
