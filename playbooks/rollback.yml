---
- name: Take each node back to what it ran before its last update
  ansible.builtin.import_playbook: validate_driver_update.yml
  vars:
    _driver_update_purpose: rollback
