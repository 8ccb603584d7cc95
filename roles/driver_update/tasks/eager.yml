---
- name: Apply or remove the mitigation
  gpufleet.driver.slurm_eager:
    state: "{{ (ansible_facts.gpufleet_step.name == 'unmitigate') | ternary('absent', 'present') }}"
    slurm_conf: "{{ ansible_facts.gpufleet_settings.slurm_conf or omit }}"
    simulate: "{{ ansible_facts.gpufleet_settings.simulate }}"
  register: _driver_update_result
  timeout: "{{ ansible_facts.gpufleet_step.seconds }}"
  ignore_errors: true # noqa: ignore-errors (a failure is a result)

- name: Record it
  ansible.builtin.import_tasks: record.yml
