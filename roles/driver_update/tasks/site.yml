---
- name: Look for jobs a last time, before the site's reboot
  gpufleet.driver.node_boot:
    look: true
    leftover_steps: "{{ ansible_facts.gpufleet_step.leftover_steps }}"
  register: _driver_update_result
  timeout: "{{ ansible_facts.gpufleet_step.seconds }}"
  ignore_errors: true # noqa: ignore-errors (a failure is a result)
  when: ansible_facts.gpufleet_step.name == 'reboot'

- name: Let the site take the step
  vars:
    _driver_update_clear: "{{ _driver_update_result is skipped or _driver_update_result.passed | default(false) }}"
  block:
    - name: Run the site's tasks
      ansible.builtin.include_tasks:
        file: "{{ ansible_facts.gpufleet_step.site_tasks }}"
        apply:
          # A task that never reached the node must not count as done. Only a reboot may lose the connection.
          ignore_unreachable: "{{ ansible_facts.gpufleet_step.name == 'reboot' }}"
      vars:
        driver_update_install_version: "{{ ansible_facts.gpufleet_step.version | default(none) }}"
      when: _driver_update_clear

    - name: Record them, or what was in their way
      gpufleet.driver.rollout_node:
        step: record
        result: "{{ _driver_update_clear | ternary({}, _driver_update_result) }}"
      delegate_to: "{{ ansible_facts.gpufleet_settings.slurm_host }}"
  rescue:
    - name: Record their failure
      gpufleet.driver.rollout_node:
        step: record
        result: "{{ ansible_failed_result }}"
      delegate_to: "{{ ansible_facts.gpufleet_settings.slurm_host }}"
