---
- name: Record the result, and learn the next step
  gpufleet.driver.rollout_node:
    step: record
    result: "{{ _driver_update_result }}"
    notes: "{{ _driver_update_notes | default([]) }}"
  delegate_to: "{{ ansible_facts.gpufleet_settings.slurm_host }}"
