---
- name: Make sure of the node
  ansible.builtin.import_tasks: confirm.yml

- name: Undo the site's own change
  ansible.builtin.include_tasks: site.yml
  when: ansible_facts.gpufleet_step.name == 'undo_change'

- name: Change the packages
  when: ansible_facts.gpufleet_step.name in ['install', 'roll_back'] and not ansible_facts.gpufleet_step.site_tasks
  block:
    - name: Install or roll back, in one transaction
      gpufleet.driver.driver_packages:
        state: "{{ (ansible_facts.gpufleet_step.name == 'install') | ternary('installed', 'rolled_back') }}"
        plan: "{{ ansible_facts.gpufleet_step.plan }}"
        timeout: "{{ ansible_facts.gpufleet_settings.install_timeout }}"
      register: _driver_update_result
      timeout: "{{ ansible_facts.gpufleet_step.seconds }}"
      ignore_errors: true # noqa: ignore-errors (a failure is a result)

    - name: Record it
      ansible.builtin.import_tasks: record.yml

- name: Or run the site's own tasks
  ansible.builtin.include_tasks: site.yml
  when: ansible_facts.gpufleet_step.name in ['install', 'roll_back'] and ansible_facts.gpufleet_step.site_tasks is truthy

- name: Make the site's own change
  ansible.builtin.include_tasks: site.yml
  when: ansible_facts.gpufleet_step.name == 'change'
