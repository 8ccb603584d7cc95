---
# One pass: the nodes that are ready take this journey together, and a slow one rejoins a later pass. The Slurm host
# names each node's next step, and makes sure before it that the node is still ours and empty.
- name: Update the driver
  tags: [driver_update]
  become: true
  ignore_unreachable: true
  block:
    - name: Check the settings, and run the preflight while jobs still run
      ansible.builtin.include_tasks: start.yml
      when: _driver_update_pass is undefined and _driver_update_started is undefined
    - name: Empty nodes within the budgets, and take those that are ready
      ansible.builtin.include_tasks: empty.yml
      when: inventory_hostname in ansible_facts.gpufleet_run.remaining

    - name: Check the node before the update
      ansible.builtin.include_tasks: check.yml
      when: ansible_facts.gpufleet_step.line == 'check_before'
    - name: Give its jobs EAGER, if it failed that check
      ansible.builtin.include_tasks: eager.yml
      when: ansible_facts.gpufleet_step.line == 'mitigate'
    - name: Install the driver, with the kernel and the site's own change if there are any
      ansible.builtin.include_tasks: change.yml
      when: ansible_facts.gpufleet_step.line == 'install'
    - name: Reboot it
      ansible.builtin.include_tasks: reboot.yml
      when: ansible_facts.gpufleet_step.line == 'reboot'
    - name: Check it again, against its baseline and without EAGER
      ansible.builtin.include_tasks: check.yml
      when: ansible_facts.gpufleet_step.line == 'check_after'
    - name: Run the probe as a Slurm job
      ansible.builtin.include_tasks: job.yml
      when: ansible_facts.gpufleet_step.line == 'job'
    - name: Take EAGER away, or keep it where the site accepts that
      ansible.builtin.include_tasks: eager.yml
      when: ansible_facts.gpufleet_step.line == 'unmitigate'
    - name: Roll it all back, if the node got worse
      ansible.builtin.include_tasks: change.yml
      when: ansible_facts.gpufleet_step.line == 'roll_back'
    - name: Resume it if it has passed, and hold it if not
      ansible.builtin.include_tasks: end.yml
      when: ansible_facts.gpufleet_step.line == 'end'

    - name: Repeat for the other nodes as they become ready, and then report
      ansible.builtin.include_tasks: finish.yml
      when: _driver_update_pass is undefined
