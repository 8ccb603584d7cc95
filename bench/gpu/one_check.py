"""The gpu_check module without Ansible: its arguments on standard input, its result on standard output."""

from __future__ import annotations

import json
import sys

from ..torchrun import REPOSITORY

sys.path.insert(0, str(REPOSITORY / "collections"))

from ansible_collections.gpufleet.driver.plugins.module_utils.gate import arguments, check

defaults = {name: spec.get("default") for name, spec in arguments.probe_arguments().items()}
request = arguments.request_from({**defaults, **json.load(sys.stdin)}, check_mode=False)
json.dump(check.check(request).to_dict(), sys.stdout)
