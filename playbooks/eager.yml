---
- name: Choose the nodes
  hosts: "{{ groups.get('gpu_nodes', groups.all) or 'localhost' }}"
  gather_facts: false
  any_errors_fatal: true
  tasks:
    - name: Check the settings
      gpufleet.driver.rollout:
        step: settings
        purpose: eager

    - name: Select the nodes
      gpufleet.driver.rollout:
        step: select
      run_once: true # noqa: run-once[task]

- name: Apply or remove the mitigation
  hosts: "{{ groups.get('gpu_nodes', groups.all) or 'localhost' }}"
  gather_facts: false
  ignore_unreachable: true
  tasks:
    - name: Leave out the nodes that have no part in this
      ansible.builtin.meta: end_host
      when: not ansible_facts.gpufleet_settings.selected

    - name: Set the mitigation
      gpufleet.driver.slurm_eager:
        state: "{{ ansible_facts.gpufleet_settings.eager | ternary('present', 'absent') }}"
        slurm_conf: "{{ ansible_facts.gpufleet_settings.slurm_conf or omit }}"
        simulate: "{{ ansible_facts.gpufleet_settings.simulate }}"
      become: true
      register: gpufleet_eager
      ignore_errors: true # noqa: ignore-errors (the table tells)

    - name: Tell what came of it
      gpufleet.driver.rollout_notes:
        step: tell_of_eager
        result: "{{ gpufleet_eager }}"

- name: Close the run
  hosts: "{{ groups.get('gpu_nodes', groups.all) or 'localhost' }}"
  gather_facts: false
  tasks:
    - name: Note it on the Slurm host, for status.yml, and sum up
      gpufleet.driver.rollout_notes:
        step: sum_up_eager
      delegate_to: "{{ ansible_facts.gpufleet_settings.asked_host }}"
      become: true
      run_once: true # noqa: run-once[task]
