---
namespace: gpufleet
name: driver
version: 0.3.0
readme: README.md
authors:
  - The gpufleet.driver maintainers
description: Update the NVIDIA driver on a Slurm fleet, and return a node to service only when it has proved that it can train
license:
  - GPL-3.0-or-later
# Galaxy requires an address, and the project has no public one yet.
repository: https://example.org/gpufleet.driver
tags: [linux, infrastructure, nvidia, gpu, slurm, hpc]
build_ignore:
  - .*
  - "*.tar.gz"
  - Makefile
  - ansible.cfg
  - bench
  - collections
  - gpufleet-report
  - lab
  - library
  - molecule
  - pyproject.toml
  - requirements*.txt
  - tests
  - tools
