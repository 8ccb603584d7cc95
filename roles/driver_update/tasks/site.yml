---
- name: Run the site's tasks
  ansible.builtin.include_tasks: "{{ _driver_update_node.site_tasks }}"
  vars:
    driver_update_install_version: "{{ _driver_update_node.install_version }}"

- name: Record them, and learn the next step
  gpufleet.driver.rollout:
    step: record
    result: {}
  delegate_to: "{{ _driver_update_node.slurm_host }}"
