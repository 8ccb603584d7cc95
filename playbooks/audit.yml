---
- name: Choose the nodes
  hosts: "{{ groups.get('gpu_nodes', groups.all) or 'localhost' }}"
  gather_facts: false
  any_errors_fatal: true
  tasks:
    - name: Check the settings
      gpufleet.driver.rollout:
        step: settings
        purpose: rollout

    - name: Select the nodes
      gpufleet.driver.rollout:
        step: select
      run_once: true # noqa: run-once[task]

- name: Read each node
  hosts: "{{ groups.get('gpu_nodes', groups.all) or 'localhost' }}"
  gather_facts: false
  strategy: host_pinned
  ignore_unreachable: true
  tasks:
    - name: Read its drivers, kernel, package holds and EAGER
      gpufleet.driver.node_audit:
        names: "{{ ansible_facts.gpufleet_settings.package_names or omit }}"
      become: true
      register: _gpufleet_audit
      timeout: 120
      ignore_errors: true # noqa: ignore-errors (the table tells)
      when: ansible_facts.gpufleet_settings.selected

- name: Close the run
  hosts: "{{ groups.get('gpu_nodes', groups.all) or 'localhost' }}"
  gather_facts: false
  tasks:
    - name: Compare with Slurm and the rollout, and write the report
      gpufleet.driver.rollout:
        step: audit
      delegate_to: "{{ ansible_facts.gpufleet_settings.slurm_host }}"
      become: true
      run_once: true # noqa: run-once[task]
