---
- name: Check the settings
  gpufleet.driver.rollout:
    step: settings
    purpose: update
  any_errors_fatal: true

- name: Find the nodes in Slurm, and in the rollout's state
  gpufleet.driver.rollout:
    step: open
  run_once: true # noqa: run-once[task]
  any_errors_fatal: true
  delegate_to: "{{ ansible_facts.gpufleet_settings.slurm_host }}"
