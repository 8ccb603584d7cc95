---
- name: Update the site
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Run the playbook
      ansible.builtin.import_tasks: ../shared/tasks/play.yml
      vars:
        run_name: update
        run_options: -e driver_update_poll_interval=5s # the lab's 2 s is for short runs
