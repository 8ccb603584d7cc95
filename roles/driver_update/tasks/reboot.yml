---
- name: Make sure of the node
  ansible.builtin.import_tasks: confirm.yml

- name: Try the new kernel
  when: ansible_facts.gpufleet_step.name == 'boot_once'
  block:
    - name: Have the next boot, and only that one, start it
      gpufleet.driver.driver_packages:
        state: boot_once
        plan: "{{ ansible_facts.gpufleet_step.plan }}"
      register: _driver_update_result
      timeout: "{{ ansible_facts.gpufleet_step.seconds }}"
      ignore_errors: true # noqa: ignore-errors (a failure is a result)

    - name: Record it
      ansible.builtin.import_tasks: record.yml

- name: Reboot it
  when: ansible_facts.gpufleet_step.name in ['reboot', 'reconnect'] and not ansible_facts.gpufleet_step.site_tasks
  block:
    - name: Reboot unless it has jobs, and wait a minute for it to answer
      gpufleet.driver.node_reboot:
        step: "{{ ansible_facts.gpufleet_step.name }}"
      register: _driver_update_result
      timeout: "{{ ansible_facts.gpufleet_step.seconds }}"
      ignore_errors: true # noqa: ignore-errors (a failure is a result)

    - name: Record it
      ansible.builtin.import_tasks: record.yml

- name: Or run the site's own tasks
  ansible.builtin.include_tasks: site.yml
  when: ansible_facts.gpufleet_step.line == 'reboot' and ansible_facts.gpufleet_step.site_tasks is truthy
