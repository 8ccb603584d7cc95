---
- name: Update somagpu095, with the role alone
  hosts: gpu_nodes
  gather_facts: false
  roles:
    - role: gpufleet.driver.driver_update
      driver_update_nodes: somagpu095,somagpu097
