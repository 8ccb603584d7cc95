---
- name: Choose the nodes
  hosts: "{{ groups.get('gpu_nodes', groups.all) or 'localhost' }}"
  gather_facts: false
  any_errors_fatal: true
  tasks:
    - name: Check the settings
      gpufleet.driver.rollout:
        step: settings
        purpose: check

    - name: Select the nodes
      gpufleet.driver.rollout:
        step: select
      run_once: true # noqa: run-once[task]

# Each node has a fork to itself, so that it is reserved only for its own check.
- name: Check each node
  hosts: "{{ groups.get('gpu_nodes', groups.all) or 'localhost' }}"
  gather_facts: false
  strategy: host_pinned
  ignore_unreachable: true
  tasks:
    - name: Leave out the nodes that have no part in this
      ansible.builtin.meta: end_host
      when: not ansible_facts.gpufleet_settings.selected

    - name: Reserve the node in Slurm, if it is idle
      gpufleet.driver.diagnosis:
        step: reserve
      delegate_to: "{{ ansible_facts.gpufleet_settings.asked_host }}"
      become: true

    - name: Probe it, or only read it
      ansible.builtin.import_role:
        name: gpufleet.driver.gpu_check
        tasks_from: check
        rolespec_validate: false
      vars:
        gpu_check_scope: "{{ ansible_facts.gpufleet_step.scope }}"
        gpu_check_expected_gpus: "{{ ansible_facts.gpufleet_step.gpus }}"
        gpu_check_health_check_program: "{{ ansible_facts.gpufleet_step.health_check_program }}"
      timeout: "{{ ansible_facts.gpufleet_settings.check_seconds }}"
      ignore_errors: true # noqa: ignore-errors (the node must be released)

    - name: Release it, and tell what was found
      gpufleet.driver.diagnosis:
        step: diagnose
        result: "{{ gpufleet_check }}"
      delegate_to: "{{ ansible_facts.gpufleet_settings.asked_host }}"
      become: true

- name: Close the run
  hosts: "{{ groups.get('gpu_nodes', groups.all) or 'localhost' }}"
  gather_facts: false
  tasks:
    - name: Sum up, and write the report
      gpufleet.driver.rollout:
        step: close_check
      run_once: true # noqa: run-once[task]
