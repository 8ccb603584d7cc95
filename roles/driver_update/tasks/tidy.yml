---
- name: Remove the package copies from a node that is back in service
  gpufleet.driver.rollout:
    step: tidy
  timeout: "{{ _driver_update_node.seconds }}"
