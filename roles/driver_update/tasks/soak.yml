---
- name: Read each canary, beside its jobs
  gpufleet.driver.gpu_check:
    scope: read
    expected_version: "{{ _driver_update_canary.version }}"
    expected_gpus: "{{ _driver_update_canary.gpus or omit }}"
    baseline: "{{ _driver_update_canary.baseline }}"
    devices: "{{ _driver_update_canary.devices }}"
    simulate: "{{ _driver_update_canary.simulate }}"
    timeout: "{{ ansible_facts.gpufleet_settings.timeout }}"
  loop: "{{ ansible_facts.gpufleet_run.to_read }}"
  loop_control:
    loop_var: _driver_update_canary
    label: "{{ _driver_update_canary.host }}"
  delegate_to: "{{ _driver_update_canary.host }}"
  run_once: true # noqa: run-once[task]
  register: _driver_update_readings
  timeout: "{{ ansible_facts.gpufleet_settings.check_seconds }}"
  ignore_errors: true # noqa: ignore-errors (a failure is a result)

- name: Let the rest of its kind start, or stop the rollout
  gpufleet.driver.rollout:
    step: judge_soaks
    readings: "{{ _driver_update_readings.results }}"
  run_once: true # noqa: run-once[task]
  delegate_to: "{{ ansible_facts.gpufleet_settings.slurm_host }}"
