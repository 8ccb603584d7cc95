---
- name: Open the rollout
  ansible.builtin.import_tasks: open.yml

- name: Run the preflight
  ansible.builtin.include_tasks: preflight.yml
  when: inventory_hostname in ansible_facts.gpufleet_run.prepare

- name: Admit the nodes that passed it
  ansible.builtin.import_tasks: admit.yml
