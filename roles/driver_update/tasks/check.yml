---
- name: Make sure of the node
  ansible.builtin.import_tasks: confirm.yml

- name: Check it
  when: ansible_facts.gpufleet_step.name in ['check_before', 'check_after']
  block:
    - name: Make the CDI files anew, since they name the driver's libraries
      gpufleet.driver.cdi_refresh:
        baseline: "{{ ansible_facts.gpufleet_step.baseline }}"
        settle_timeout: "{{ ansible_facts.gpufleet_settings.settle_timeout }}"
      register: _driver_update_cdi
      timeout: "{{ ansible_facts.gpufleet_step.seconds }}"
      ignore_errors: true # noqa: ignore-errors (the check judges what came of it)
      when: ansible_facts.gpufleet_step.baseline.evidence.cdi | default({}) | length > 0

    - name: Read the GPUs, probe them, and run the site's checks
      gpufleet.driver.gpu_check:
        expected_version: "{{ ansible_facts.gpufleet_step.expected_version or omit }}"
        expected_gpus: "{{ ansible_facts.gpufleet_step.gpus or omit }}"
        baseline: "{{ ansible_facts.gpufleet_step.baseline or omit }}"
        eager: "{{ ansible_facts.gpufleet_step.eager or omit }}"
        settle_timeout: "{{ ansible_facts.gpufleet_settings.settle_timeout }}"
        python: "{{ ansible_facts.gpufleet_settings.python }}"
        user: "{{ ansible_facts.gpufleet_settings.user or omit }}"
        devices: "{{ ansible_facts.gpufleet_settings.devices }}"
        simulate: "{{ ansible_facts.gpufleet_settings.simulate }}"
        timeout: "{{ ansible_facts.gpufleet_settings.timeout }}"
        health_check_program: "{{ ansible_facts.gpufleet_run.health_check_program or omit }}"
        commands: "{{ ansible_facts.gpufleet_settings.commands }}"
        dcgm_level: "{{ ansible_facts.gpufleet_settings.dcgm_level }}"
      register: _driver_update_result
      timeout: "{{ ansible_facts.gpufleet_step.seconds }}"
      ignore_errors: true # noqa: ignore-errors (a failure is a result)

    - name: Record it
      ansible.builtin.import_tasks: record.yml
      vars:
        _driver_update_notes: "{{ _driver_update_cdi.findings | default([]) }}"
