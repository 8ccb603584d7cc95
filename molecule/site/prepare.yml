---
- name: Put the site to work
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Accept only jobs that name their GPUs' type
      ansible.builtin.import_tasks: ../shared/tasks/lab.yml
      vars:
        lab_command: rule typed

    - name: Start the stream of jobs
      ansible.builtin.import_tasks: ../shared/tasks/lab.yml
      vars:
        lab_command: workload --short
