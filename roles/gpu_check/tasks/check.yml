---
- name: Check the node
  gpufleet.driver.gpu_check:
    scope: "{{ gpu_check_scope | gpufleet.driver.setting('gpu_check_scope') }}"
    python: "{{ gpu_check_python | gpufleet.driver.setting('gpu_check_python') }}"
    user: "{{ gpu_check_user | gpufleet.driver.setting('gpu_check_user') or omit }}"
    devices: "{{ gpu_check_devices | gpufleet.driver.setting('gpu_check_devices') }}"
    commands: "{{ gpu_check_commands | gpufleet.driver.setting('gpu_check_commands') }}"
    simulate: "{{ gpu_check_simulate | gpufleet.driver.setting('gpu_check_simulate') }}"
    simulate_bug: "{{ gpu_check_simulate_bug | gpufleet.driver.setting('gpu_check_simulate_bug') }}"
    timeout: "{{ gpu_check_timeout | gpufleet.driver.setting('gpu_check_timeout') }}"
    dcgm_level: "{{ gpu_check_dcgm_level | gpufleet.driver.setting('gpu_check_dcgm_level') }}"
    baseline: "{{ gpu_check_baseline or omit }}"
    expected_gpus: "{{ gpu_check_expected_gpus | gpufleet.driver.setting('gpu_check_expected_gpus') or omit }}"
    expected_version: "{{ gpu_check_expected_version | gpufleet.driver.setting('gpu_check_expected_version') or omit }}"
    health_check_program: "{{ gpu_check_health_check_program | gpufleet.driver.setting('gpu_check_health_check_program') or omit }}"
    settle_timeout: "{{ gpu_check_settle_timeout | gpufleet.driver.setting('gpu_check_settle_timeout') }}"
  become: "{{ _gpu_check_as_root }}"
  register: gpufleet_check # noqa: var-naming[no-role-prefix] (gpu_check_ is for settings)
