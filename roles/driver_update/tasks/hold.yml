---
- name: Hold the node, drained with the reason
  gpufleet.driver.rollout_node:
    step: hold
  delegate_to: "{{ ansible_facts.gpufleet_settings.slurm_host }}"
  when: ansible_facts.gpufleet_step.name == 'hold'

- name: Keep evidence for the vendor
  when: ansible_facts.gpufleet_step.name == 'evidence'
  block:
    - name: Gather it
      gpufleet.driver.gpu_evidence:
      register: _driver_update_result
      timeout: "{{ ansible_facts.gpufleet_step.seconds }}"
      ignore_errors: true # noqa: ignore-errors (a failure is a result)

    - name: Keep it on the Slurm host, which outlasts this controller
      gpufleet.driver.rollout_notes:
        step: keep_evidence
        result: "{{ _driver_update_result }}"
      delegate_to: "{{ ansible_facts.gpufleet_settings.slurm_host }}"

    - name: Record it
      ansible.builtin.import_tasks: record.yml
