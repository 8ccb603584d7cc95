---
# For driver_update_change_tasks. `flash-nic` stands for your vendor's tool.
- name: Note the present firmware, unless an interrupted run has
  ansible.builtin.shell: flash-nic --version >/var/lib/firmware-before-28.43
  args:
    creates: /var/lib/firmware-before-28.43

- name: Flash the new firmware, which the reboot activates
  ansible.builtin.command: flash-nic 28.43
  changed_when: true
