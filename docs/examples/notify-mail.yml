---
# For driver_update_notify_tasks. Set mail_to in your inventory. The controller needs a working `mail` command.
- name: Mail the event, unless it is about a node that passed
  ansible.builtin.command:
    argv: [mail, -s, "{{ gpufleet_event.subject }}", "{{ mail_to }}"]
    stdin: "{{ gpufleet_event.message }}"
    expand_argument_vars: false
  changed_when: true
  when: gpufleet_event.kind != 'node_decided' or gpufleet_event.needs_attention
