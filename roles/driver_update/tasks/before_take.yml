---
- name: Let the site have its say
  block:
    - name: Run the site's tasks
      ansible.builtin.include_tasks:
        file: "{{ ansible_facts.gpufleet_settings.before_take_tasks }}"
        apply:
          ignore_unreachable: false # or the site's veto would be passed over
  rescue:
    - name: Refuse the node
      gpufleet.driver.rollout_node:
        step: refuse
        result: "{{ ansible_failed_result }}"
      delegate_to: "{{ ansible_facts.gpufleet_settings.slurm_host }}"
