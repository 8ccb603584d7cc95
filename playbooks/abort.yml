---
- name: Abort the rollout
  hosts: "{{ groups.get('gpu_nodes', groups.all) or 'localhost' }}"
  gather_facts: false
  run_once: true # noqa: run-once[play]
  any_errors_fatal: true
  tasks:
    - name: Check the settings
      gpufleet.driver.rollout:
        step: settings
        purpose: rollout

    - name: Stop it, and give back the nodes that it has not touched
      gpufleet.driver.rollout:
        step: abort
      delegate_to: "{{ ansible_facts.gpufleet_settings.slurm_host }}"
      become: true
      register: _gpufleet_status

    - name: Publish the results, which AWX keeps as the job's artifacts
      ansible.builtin.set_stats:
        data:
          gpufleet_results: "{{ _gpufleet_status.stats }}"
        aggregate: false
