---
# A simulation reads no GPU, so it needs root only to act as another user.
_gpu_check_as_root: >-
  {{ gpu_check_user | gpufleet.driver.setting('gpu_check_user') is truthy
     or not (gpu_check_simulate | gpufleet.driver.setting('gpu_check_simulate')
             or gpu_check_simulate_bug | gpufleet.driver.setting('gpu_check_simulate_bug')) }}
