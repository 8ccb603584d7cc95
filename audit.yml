---
- name: Show what every GPU node runs now
  ansible.builtin.import_playbook: gpufleet.driver.audit
