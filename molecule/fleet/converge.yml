---
- name: Roll over a busy fleet
  hosts: localhost
  gather_facts: false
  vars:
    budgets: -e driver_update_max_unavailable=3 -e driver_update_slot=40s
  tasks:
    - name: Plan a rollout, and kill its controller
      ansible.builtin.import_tasks: ../shared/tasks/play.yml
      vars:
        run_name: killed
        run_prefix: "{{ ansible_playbook_python }} molecule/fleet/kill_after_planning.py"
        run_options: "{{ budgets }} -e driver_update_version=590"

    - name: Carry on, with a bad driver
      ansible.builtin.import_tasks: ../shared/tasks/play.yml
      vars:
        run_name: bad
        run_options: "{{ budgets }} -e driver_update_version=590"

    - name: Reset, and roll out a good one to two nodes
      ansible.builtin.import_tasks: ../shared/tasks/play.yml
      vars:
        run_name: busy
        run_options: "{{ budgets }} -e driver_update_reset=true -l somagpu095,somagpu096"

    # A lab node is back from its reboot before the next has emptied, so only idle nodes fill the budget.
    - name: Stop the stream of jobs
      ansible.builtin.import_tasks: ../shared/tasks/lab.yml
      vars:
        lab_command: workload --off

    - name: Let the running jobs end
      ansible.builtin.import_tasks: ../shared/tasks/lab.yml
      vars:
        lab_command: ssh ctl 'until [ -z "$(squeue -h)" ]; do scancel --state=pending; sleep 1; done'

    - name: Roll it out to the rest
      ansible.builtin.import_tasks: ../shared/tasks/play.yml
      vars:
        run_name: good
        run_options: "{{ budgets }}"
