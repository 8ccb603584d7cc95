---
# After each step the Slurm host records its result, makes sure that the node is still ours and empty, and names the
# next step. A journey that was cut short joins this list where it stopped.
- name: Take the node the usual way
  block:
    - name: Take it, once it is empty and the budgets have room
      ansible.builtin.import_tasks: take.yml
      when: _driver_update_node.next == 'take'

    - name: Check it before the update
      ansible.builtin.import_tasks: step.yml
      when: _driver_update_node.next == 'check_before'

    - name: Install, in one transaction
      ansible.builtin.import_tasks: step.yml
      when: _driver_update_node.next == 'install'

    - name: Reboot
      ansible.builtin.import_tasks: step.yml
      when: _driver_update_node.next == 'reboot'

    - name: Check it against its baseline, without EAGER
      ansible.builtin.import_tasks: step.yml
      when: _driver_update_node.next == 'check_after'

    - name: Run the probe as a Slurm job
      ansible.builtin.import_tasks: step.yml
      when: _driver_update_node.next == 'stage_job'

    - name: Judge the job, and resume the node
      ansible.builtin.import_tasks: step.yml
      when: _driver_update_node.next == 'job'

    - name: Tidy up
      ansible.builtin.import_tasks: tidy.yml
      when: _driver_update_node.next == 'tidy'
  rescue:
    - name: Record the step that failed
      ansible.builtin.import_tasks: failed.yml

- name: Mitigate, roll back, repeat a step, run the site's tasks or gather evidence
  ansible.builtin.include_tasks: detour.yml
  when: _driver_update_node.next is not none
