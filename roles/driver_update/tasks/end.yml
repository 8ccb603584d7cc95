---
- name: Keep the new kernel
  when: ansible_facts.gpufleet_step.name == 'keep_kernel'
  block:
    - name: Make it the default
      gpufleet.driver.driver_packages:
        state: accepted
        plan: "{{ ansible_facts.gpufleet_step.plan }}"
      register: _driver_update_result
      timeout: "{{ ansible_facts.gpufleet_step.seconds }}"
      ignore_errors: true # noqa: ignore-errors (a failure is a result)

    - name: Record it
      ansible.builtin.import_tasks: record.yml

- name: Resume the node
  gpufleet.driver.rollout_node:
    step: resume
  delegate_to: "{{ ansible_facts.gpufleet_settings.slurm_host }}"
  when: ansible_facts.gpufleet_step.name == 'resume'

- name: Or hold it, and gather evidence on a node that has failed
  ansible.builtin.include_tasks: hold.yml
  when: ansible_facts.gpufleet_step.name in ['hold', 'evidence']

- name: Tidy up on a node that is back in service
  when: ansible_facts.gpufleet_step.name == 'tidy'
  block:
    - name: Remove the package copies that it no longer needs
      gpufleet.driver.driver_packages:
        state: cleaned
      register: _driver_update_result
      timeout: "{{ ansible_facts.gpufleet_step.seconds }}"
      ignore_errors: true # noqa: ignore-errors (a failure is a result)
      when: not ansible_facts.gpufleet_settings.site_install

    - name: Record it
      ansible.builtin.import_tasks: record.yml

- name: Run the site's tasks after the resume
  ansible.builtin.include_tasks: site.yml
  when: ansible_facts.gpufleet_step.name == 'after_resume'
