---
- name: Wait for nodes
  ansible.builtin.import_tasks: wait.yml

- name: Take those that are ready on their journey
  ansible.builtin.include_tasks: main.yml
  when: inventory_hostname in ansible_facts.gpufleet_run.ready
