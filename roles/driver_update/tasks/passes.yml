---
# Ansible has no loop that ends on a condition. A file that only included itself would soon be too deep.
- name: Run the next passes
  ansible.builtin.include_tasks: pass.yml
  loop: "{{ range(ansible_facts.gpufleet_run.passes_ahead) | list }}"
  loop_control:
    loop_var: _driver_update_pass

- name: Go on while nodes remain
  ansible.builtin.include_tasks: passes.yml
  when: inventory_hostname in ansible_facts.gpufleet_run.remaining
