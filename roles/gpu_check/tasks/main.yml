---
- name: Check the settings
  gpufleet.driver.rollout:
    step: settings
    purpose: gpu_check
  tags: [gpu_check]

- name: Check the node
  ansible.builtin.import_tasks: check.yml
  tags: [gpu_check]

- name: Tell the findings, and fail a sick node
  ansible.builtin.assert:
    that: gpufleet_check.passed | default(false) or not gpu_check_must_pass | gpufleet.driver.setting('gpu_check_must_pass')
    success_msg: "{{ gpufleet_check | gpufleet.driver.explain }}"
    fail_msg: "{{ gpufleet_check | gpufleet.driver.explain }}"
  tags: [gpu_check]
