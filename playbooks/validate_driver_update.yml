---
# The role driver_update does all of this in one play. In several, the nodes that are not due cost far less.
- name: Open the rollout
  hosts: "{{ groups.get('gpu_nodes', groups.all) or 'localhost' }}"
  gather_facts: false
  strategy: linear
  become: true
  tags: [driver_update]
  tasks:
    - name: Open it
      ansible.builtin.import_role:
        name: gpufleet.driver.driver_update
        tasks_from: open
        rolespec_validate: false

# With more hosts than forks, the default strategy would keep a core busy with waiting.
- name: Preflight, while jobs still run
  hosts: "{{ groups.get('gpu_nodes', groups.all) or 'localhost' }}"
  gather_facts: false
  strategy: host_pinned
  become: true
  tags: [driver_update]
  ignore_unreachable: true
  tasks:
    - name: Leave out the nodes that have no part in this
      ansible.builtin.meta: end_host
      when: inventory_hostname not in ansible_facts.gpufleet_run.prepare

    - name: Find out what can be found out
      ansible.builtin.import_role:
        name: gpufleet.driver.driver_update
        tasks_from: preflight
        rolespec_validate: false

- name: Update the nodes, pass by pass
  hosts: "{{ groups.get('gpu_nodes', groups.all) or 'localhost' }}"
  gather_facts: false
  strategy: linear
  become: true
  tags: [driver_update]
  tasks:
    - name: Admit them
      ansible.builtin.import_role:
        name: gpufleet.driver.driver_update
        tasks_from: admit
        rolespec_validate: false

    - name: Leave out the nodes that have no part in this
      ansible.builtin.meta: end_host
      when: inventory_hostname not in ansible_facts.gpufleet_run.remaining

    - name: Take them through their journey
      ansible.builtin.import_role:
        name: gpufleet.driver.driver_update
        tasks_from: main
        rolespec_validate: false
      vars:
        _driver_update_started: true

- name: Close the run
  hosts: "{{ groups.get('gpu_nodes', groups.all) or 'localhost' }}"
  gather_facts: false
  strategy: linear
  become: true
  tags: [driver_update]
  tasks:
    - name: Report
      ansible.builtin.import_role:
        name: gpufleet.driver.driver_update
        tasks_from: close
        rolespec_validate: false

    - name: Fail if attention is needed
      ansible.builtin.fail:
        msg: "{{ ansible_facts.gpufleet_run.trouble }}"
      when: ansible_facts.gpufleet_run.trouble is truthy
      run_once: true # noqa: run-once[task]
