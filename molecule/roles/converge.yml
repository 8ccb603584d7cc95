---
- name: Use gpu_check alone
  hosts: gpu_nodes
  gather_facts: false
  roles:
    - role: gpufleet.driver.gpu_check
      gpu_check_expected_gpus: 2
      gpu_check_commands: echo 0,1 >/srv/lab/checked
      # The second run finds the last play's driver on disk, and not yet loaded.
      gpu_check_must_pass: false
  post_tasks:
    - name: Expect the first run to pass
      ansible.builtin.assert:
        that: gpufleet_check.passed and gpufleet_check.probe_ran
      tags: [molecule-idempotence-notest]

- name: Use slurm_eager alone
  hosts: gpu_nodes
  gather_facts: false
  roles:
    - gpufleet.driver.slurm_eager

- name: Use nvidia_driver alone
  hosts: gpu_nodes
  gather_facts: false
  roles:
    - role: gpufleet.driver.nvidia_driver
      nvidia_driver_version: "580"
  post_tasks:
    - name: Expect to be told of the reboot, also by the second run
      ansible.builtin.assert:
        that: gpufleet_driver.reboot_needed
