# Copyright (c) The gpufleet.driver maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations


class ModuleDocFragment:
    DOCUMENTATION = r"""
options:
  python:
    description:
      - The command line that starts a Python with torch 1.12 or later, as you would type it in bash.
      - For example V(/opt/venv/bin/python), V(apptainer exec --nv torch.sif python) or
        V(module load pytorch && python).
      - A line with C(&&) or C(;), or one that starts with a shell function, runs in a login shell.
    type: str
    default: python3
  user:
    description:
      - The user who runs the probe, where root cannot read the Python. By default, the user who runs the module.
    type: str
  devices:
    description:
      - The GPUs to probe, as PCI bus ids in quotes. The others are still read.
      - By default those that Slurm offers to jobs or, on a node without Slurm, all but a display adapter.
    type: list
    elements: str
    default: []
    version_added: 0.3.0
  simulate:
    description:
      - Run the probe on the CPU, over gloo. An C(nvidia-smi) on the C(PATH) is still read and judged.
    type: bool
    default: false
  simulate_bug:
    description:
      - Make rank 1 faulty, so that torch raises its C(inconsistent 0 params) error. Implies O(simulate).
    type: bool
    default: false
  timeout:
    description:
      - Seconds for the probe, with its retries and repeated measurements.
      - Ranks count as hung when none has moved on for a quarter of this, but at least 60 seconds (5 in simulation).
    type: int
    default: 300
"""
