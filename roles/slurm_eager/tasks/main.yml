---
- name: Check the settings
  gpufleet.driver.rollout:
    step: settings
    purpose: slurm_eager
  tags: [slurm_eager]

- name: Apply or remove the mitigation
  gpufleet.driver.slurm_eager:
    state: "{{ slurm_eager_state }}"
    slurm_conf: "{{ slurm_eager_conf or omit }}"
  become: true
  register: gpufleet_eager # noqa: var-naming[no-role-prefix] (slurm_eager_ is for settings)
  tags: [slurm_eager]

- name: Tell the findings, and fail unless jobs get what was asked for
  ansible.builtin.assert:
    that: gpufleet_eager.passed | default(false)
    success_msg: "{{ gpufleet_eager | gpufleet.driver.explain }}"
    fail_msg: "{{ gpufleet_eager | gpufleet.driver.explain }}"
  tags: [slurm_eager]
