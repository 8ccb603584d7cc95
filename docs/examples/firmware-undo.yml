---
# For driver_update_undo_tasks.
- name: Flash the firmware that the node had
  ansible.builtin.shell: flash-nic "$(cat /var/lib/firmware-before-28.43)"
  changed_when: true
