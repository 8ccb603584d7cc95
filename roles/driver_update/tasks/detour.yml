---
# A task costs the controller even when it is skipped, so the steps that most nodes never need are loaded on demand.
- name: Take the step that is next
  block:
    - name: Load its tasks
      ansible.builtin.include_tasks: "{{ _driver_update_node.file }}"
  rescue:
    - name: Record the step that failed
      ansible.builtin.import_tasks: failed.yml

- name: Go on
  ansible.builtin.include_tasks: detour.yml
  when: _driver_update_node.next is not none
