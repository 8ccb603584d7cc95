---
- name: Open the rollout
  hosts: "{{ groups.get('gpu_nodes', groups.all) or 'localhost' }}"
  gather_facts: false
  any_errors_fatal: true
  tasks:
    - name: Check the settings
      gpufleet.driver.rollout:
        step: settings
        purpose: update

    - name: Find the nodes in Slurm, and in the rollout's state
      gpufleet.driver.rollout:
        step: open
      run_once: true # noqa: run-once[task]
      delegate_to: "{{ lookup('gpufleet.driver.run_state', 'host', inventory_hostname).slurm_host }}"
      become: true

# With more hosts than forks, the default strategy would keep a core busy with waiting.
- name: Preflight, while jobs still run
  hosts: "{{ lookup('gpufleet.driver.run_state', 'hosts', 'prepare') }}"
  gather_facts: false
  strategy: host_pinned
  become: true
  ignore_unreachable: true
  tasks:
    - name: Find out what can be found out
      ansible.builtin.import_role:
        name: gpufleet.driver.driver_update
        tasks_from: preflight
        rolespec_validate: false

- name: Enrol the nodes that are ready
  hosts: "{{ groups.get('gpu_nodes', groups.all) or 'localhost' }}"
  gather_facts: false
  any_errors_fatal: true
  tasks:
    - name: Judge the preflight, and put the nodes in order
      gpufleet.driver.rollout:
        step: enrol
      run_once: true # noqa: run-once[task]
      delegate_to: "{{ lookup('gpufleet.driver.run_state', 'host', inventory_hostname).slurm_host }}"
      become: true

# Each node has a fork to itself, so that none waits for a batch.
- name: Update each node when its turn comes
  hosts: "{{ lookup('gpufleet.driver.run_state', 'hosts', 'update') }}"
  gather_facts: false
  strategy: host_pinned
  become: true
  ignore_unreachable: true
  tasks:
    - name: Take the node through its journey
      ansible.builtin.import_role:
        name: gpufleet.driver.driver_update
        tasks_from: main
        rolespec_validate: false

- name: Close the run
  hosts: "{{ groups.get('gpu_nodes', groups.all) or 'localhost' }}"
  gather_facts: false
  tasks:
    - name: Write the report, and sum up
      gpufleet.driver.rollout:
        step: close
      run_once: true # noqa: run-once[task]
      delegate_to: "{{ lookup('gpufleet.driver.run_state', 'host', inventory_hostname).slurm_host }}"
      become: true
