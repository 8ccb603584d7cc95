---
- name: Empty the nodes within the budgets, put them through the whole gate, and resume those that pass
  ansible.builtin.import_tasks: main.yml
  vars:
    _driver_update_purpose: certify
