---
- name: Apply or remove the mitigation
  gpufleet.driver.rollout:
    step: eager
