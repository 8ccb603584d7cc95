---
- name: Update the site
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Run the playbook
      ansible.builtin.import_tasks: ../shared/tasks/play.yml
      vars:
        run_name: update
        run_options: ""
