---
- name: Find out what can be known before the node is taken
  ignore_errors: true # noqa: ignore-errors (a failure is a result, which the Slurm host judges)
  vars:
    _driver_update_wanted: "{{ ansible_facts.gpufleet_run.prepare[inventory_hostname] }}"
  block:
    - name: Ask which machine this is, and which driver it runs
      gpufleet.driver.node_info:
      register: _driver_update_info
      timeout: "{{ ansible_facts.gpufleet_settings.check_seconds }}"

    - name: See whether the checks could run
      gpufleet.driver.gpu_check:
        scope: preflight
        expected_version: "{{ _driver_update_wanted.driver or omit }}"
        expected_gpus: "{{ _driver_update_wanted.gpus or omit }}"
        python: "{{ ansible_facts.gpufleet_settings.python }}"
        user: "{{ ansible_facts.gpufleet_settings.user or omit }}"
        devices: "{{ ansible_facts.gpufleet_settings.devices }}"
        simulate: "{{ ansible_facts.gpufleet_settings.simulate }}"
        timeout: "{{ ansible_facts.gpufleet_settings.timeout }}"
        health_check_program: "{{ ansible_facts.gpufleet_run.health_check_program or omit }}"
        commands: "{{ ansible_facts.gpufleet_settings.commands }}"
        dcgm_level: "{{ ansible_facts.gpufleet_settings.dcgm_level }}"
      register: _driver_update_check
      timeout: "{{ ansible_facts.gpufleet_settings.check_seconds }}"
      when:
        - _driver_update_info.hostname is defined
        - _driver_update_info.driver_version != _driver_update_wanted.accepted_version
          or _driver_update_wanted.accepted_kernel not in ['', _driver_update_info.kernel]

    - name: Download the packages for both ways
      gpufleet.driver.driver_packages:
        state: prepared
        version: "{{ _driver_update_wanted.packages }}"
        kernel: "{{ ansible_facts.gpufleet_settings.kernel or omit }}"
        resolved: "{{ ansible_facts.gpufleet_run.resolved }}"
        source: "{{ ansible_facts.gpufleet_settings.source or omit }}"
        flavour: "{{ ansible_facts.gpufleet_settings.flavour or omit }}"
        modules: "{{ ansible_facts.gpufleet_settings.modules or omit }}"
        names: "{{ ansible_facts.gpufleet_settings.package_names or omit }}"
        allow_kernel_change: "{{ ansible_facts.gpufleet_settings.allow_kernel_change }}"
        allow_no_rollback: "{{ ansible_facts.gpufleet_settings.allow_no_rollback or ansible_facts.gpufleet_settings.site_rollback }}"
        timeout: "{{ ansible_facts.gpufleet_settings.install_timeout }}"
      register: _driver_update_packages
      timeout: "{{ 2 * ansible_facts.gpufleet_settings.install_timeout }}"
      when:
        - _driver_update_check.passed | default(false)
        - _driver_update_wanted.packages is truthy
