---
- name: Give somagpu095 the incident's fault and a running job, and drain somagpu097
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Set the scene
      ansible.builtin.import_tasks: ../shared/tasks/lab.yml
      vars:
        lab_command: scene

    - name: Drain it, as an administrator would
      ansible.builtin.import_tasks: ../shared/tasks/lab.yml
      vars:
        lab_command: ssh -- ctl scontrol update nodename=somagpu097 state=drain reason=broken-fan
