---
- name: Run more passes
  ansible.builtin.include_tasks: passes.yml
  when: inventory_hostname in ansible_facts.gpufleet_run.remaining

- name: Close the run, unless the playbook does
  when: _driver_update_started is undefined
  block:
    - name: Report
      ansible.builtin.import_tasks: close.yml

    - name: Fail a node that needs attention
      ansible.builtin.fail:
        msg: "{{ gpufleet_node.outcome }}: {{ gpufleet_node.cause }}. {{ gpufleet_node.action }}"
      when: inventory_hostname in ansible_facts.gpufleet_run.nodes and gpufleet_node.failed
