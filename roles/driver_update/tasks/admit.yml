---
- name: Judge the preflight, and admit the nodes that passed it
  gpufleet.driver.rollout:
    step: admit
  run_once: true # noqa: run-once[task]
  any_errors_fatal: true
  delegate_to: "{{ ansible_facts.gpufleet_settings.slurm_host }}"
