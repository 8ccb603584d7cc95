---
- name: Certify the nodes
  ansible.builtin.import_playbook: gpufleet.driver.certify
