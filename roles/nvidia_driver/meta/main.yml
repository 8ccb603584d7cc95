---
galaxy_info:
  author: The gpufleet.driver maintainers
  description: Prepare, install or roll back the NVIDIA driver's packages
  license: GPL-3.0-or-later
  min_ansible_version: "2.16"

# Otherwise Ansible skips a second use under `roles:`.
allow_duplicates: true
