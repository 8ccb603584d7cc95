---
# A simulation reads no GPU, so it needs root only to act as another user.
_gpu_check_as_root: "{{ gpu_check_user is truthy or not (gpu_check_simulate | bool or gpu_check_simulate_bug | bool) }}"
