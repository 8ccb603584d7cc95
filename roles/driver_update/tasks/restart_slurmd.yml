---
- name: Restart slurmd
  ansible.builtin.systemd_service:
    name: slurmd
    state: restarted
  register: _driver_update_result
  timeout: "{{ ansible_facts.gpufleet_step.seconds }}"
  ignore_errors: true # noqa: ignore-errors (a failure is a result)

- name: Record it
  ansible.builtin.import_tasks: record.yml
