---
# This host's checked settings, with what the last step has said to do next.
_gpu_check_node: "{{ lookup('gpufleet.driver.run_state', 'host', inventory_hostname) }}"
