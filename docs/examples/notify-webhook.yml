---
# For driver_update_notify_tasks. Set webhook_url in your inventory, best in a vault.
- name: Post the event
  ansible.builtin.uri:
    url: "{{ webhook_url }}"
    method: POST
    body_format: json
    body:
      text: "{{ gpufleet_event.message }}"
      event: "{{ gpufleet_event }}"
    status_code: [200, 201, 202, 204]
    timeout: 20
