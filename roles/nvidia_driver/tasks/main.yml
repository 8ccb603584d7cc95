---
- name: Check the settings
  gpufleet.driver.rollout:
    step: settings
    purpose: nvidia_driver
  tags: [nvidia_driver]

- name: Prepare, install, roll back or clean the driver's packages
  gpufleet.driver.driver_packages:
    state: "{{ nvidia_driver_state }}"
    version: "{{ nvidia_driver_version }}"
    kernel: "{{ nvidia_driver_kernel or omit }}"
    resolved: "{{ nvidia_driver_resolved }}"
    source: "{{ nvidia_driver_source | default(omit) }}"
    flavour: "{{ nvidia_driver_flavour | default(omit) }}"
    modules: "{{ nvidia_driver_modules | default(omit) }}"
    names: "{{ nvidia_driver_names }}"
    allow_kernel_change: "{{ nvidia_driver_allow_kernel_change }}"
    allow_no_rollback: "{{ nvidia_driver_allow_no_rollback }}"
    timeout: "{{ nvidia_driver_timeout | gpufleet.driver.seconds }}"
  become: true
  register: gpufleet_driver # noqa: var-naming[no-role-prefix] (nvidia_driver_ is for settings)
  tags: [nvidia_driver]

- name: Tell the findings, and fail if it was refused or went wrong
  ansible.builtin.assert:
    that: gpufleet_driver.passed | default(false)
    success_msg: "{{ gpufleet_driver | gpufleet.driver.explain }}"
    fail_msg: "{{ gpufleet_driver | gpufleet.driver.explain }}"
  tags: [nvidia_driver]
