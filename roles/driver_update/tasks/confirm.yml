---
- name: Make sure that the node is still ours and empty
  gpufleet.driver.rollout_node:
    step: confirm
  delegate_to: "{{ ansible_facts.gpufleet_settings.slurm_host }}"
