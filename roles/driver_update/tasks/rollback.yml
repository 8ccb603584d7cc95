---
- name: Take each node back to what it ran before its last update
  ansible.builtin.import_tasks: main.yml
  vars:
    _driver_update_purpose: rollback
