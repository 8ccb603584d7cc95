---
- name: Write the report, and sum up
  gpufleet.driver.rollout:
    step: close
  run_once: true # noqa: run-once[task]
  any_errors_fatal: true
  delegate_to: "{{ ansible_facts.gpufleet_settings.slurm_host }}"
  register: _driver_update_closed

- name: Publish the results, which AWX keeps as the job's artifacts
  ansible.builtin.set_stats:
    data:
      gpufleet_results: "{{ _driver_update_closed.stats }}"
    aggregate: false
  run_once: true # noqa: run-once[task]

- name: Set the node's result
  ansible.builtin.set_fact: # noqa: var-naming[no-role-prefix] (driver_update_ is for settings)
    gpufleet_node: "{{ ansible_facts.gpufleet_run.nodes[inventory_hostname] }}"
  when: inventory_hostname in ansible_facts.gpufleet_run.nodes
