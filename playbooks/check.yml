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

# Each node has a fork to itself, so that it is borrowed from Slurm only for its own check.
- name: Check each node
  hosts: "{{ lookup('gpufleet.driver.run_state', 'hosts', 'selected') }}"
  gather_facts: false
  strategy: host_pinned
  ignore_unreachable: true
  vars:
    # This host's checked settings, with what the last step has said to do next.
    _gpu_check_node: "{{ lookup('gpufleet.driver.run_state', 'host', inventory_hostname) }}"
  tasks:
    - name: Borrow the node from Slurm, if it is idle
      gpufleet.driver.rollout:
        step: borrow
      delegate_to: "{{ _gpu_check_node.lender }}"
      become: true

    - name: Probe it, or only read it
      gpufleet.driver.rollout:
        step: check
      become: "{{ _gpu_check_node.check_as_root }}"
      timeout: "{{ _gpu_check_node.check_seconds }}"
      ignore_errors: true # noqa: ignore-errors (the node must be handed back)

    - name: Hand it back, and tell what was found
      gpufleet.driver.rollout:
        step: diagnose
      delegate_to: "{{ _gpu_check_node.lender }}"
      become: true

- name: Close the run
  hosts: "{{ groups.get('gpu_nodes', groups.all) or 'localhost' }}"
  gather_facts: false
  tasks:
    - name: Sum up
      gpufleet.driver.rollout:
        step: sum_up
      run_once: true # noqa: run-once[task]
