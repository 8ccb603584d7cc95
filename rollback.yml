---
- name: Roll the last update back
  ansible.builtin.import_playbook: gpufleet.driver.rollback
