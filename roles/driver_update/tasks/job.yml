---
- name: Start the job
  when: ansible_facts.gpufleet_step.name == 'stage_job'
  block:
    - name: Stage the probe, for the Slurm host to submit
      gpufleet.driver.ddp_probe_job:
        state: staged
        expected_gpus: "{{ ansible_facts.gpufleet_step.gpus or omit }}"
        eager: "{{ ansible_facts.gpufleet_step.eager or omit }}"
        python: "{{ ansible_facts.gpufleet_settings.python }}"
        user: "{{ ansible_facts.gpufleet_settings.user or omit }}"
        devices: "{{ ansible_facts.gpufleet_settings.devices }}"
        simulate: "{{ ansible_facts.gpufleet_settings.simulate }}"
        timeout: "{{ ansible_facts.gpufleet_settings.timeout }}"
      register: _driver_update_result
      timeout: "{{ ansible_facts.gpufleet_step.seconds }}"
      ignore_errors: true # noqa: ignore-errors (a failure is a result)

    - name: Record it
      ansible.builtin.import_tasks: record.yml

- name: Restart slurmd, if it has not registered properly
  ansible.builtin.include_tasks: restart_slurmd.yml
  when: ansible_facts.gpufleet_step.name == 'restart_slurmd'

- name: Judge the job
  when: ansible_facts.gpufleet_step.name == 'job'
  block:
    - name: Read what it left, and the GPUs again
      gpufleet.driver.ddp_probe_job:
        state: collected
        token: "{{ ansible_facts.gpufleet_step.token }}"
      register: _driver_update_result
      timeout: "{{ ansible_facts.gpufleet_step.seconds }}"
      ignore_errors: true # noqa: ignore-errors (a failure is a result)

    - name: Record it
      ansible.builtin.import_tasks: record.yml
