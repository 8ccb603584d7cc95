---
- name: Find out which machine this is and whether the checks can run, and download the packages for both ways
  gpufleet.driver.rollout:
    step: preflight
  timeout: "{{ _driver_update_node.seconds }}"
  ignore_errors: true # noqa: ignore-errors (a failure is a result, which the next play judges)
