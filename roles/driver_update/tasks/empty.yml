---
- name: Before the first pass, run the site's own tasks and wait
  when: _driver_update_pass is undefined
  block:
    - name: Run the site's tasks before the node is taken
      ansible.builtin.include_tasks: before_take.yml
      when: ansible_facts.gpufleet_settings.site_before_take

    - name: Wait for nodes
      ansible.builtin.import_tasks: wait.yml

- name: Join this pass
  gpufleet.driver.rollout_node:
    step: join
  when: inventory_hostname in ansible_facts.gpufleet_run.ready
