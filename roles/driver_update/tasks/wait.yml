---
- name: Reserve or drain nodes, and wait until some are ready
  gpufleet.driver.rollout:
    step: empty
  run_once: true # noqa: run-once[task]
  any_errors_fatal: true
  delegate_to: "{{ ansible_facts.gpufleet_settings.slurm_host }}"

- name: Look at the canaries whose soak is over
  ansible.builtin.include_tasks: soak.yml
  when: ansible_facts.gpufleet_run.to_read is truthy
