"""Keep the modules that Ansible has packed, from one test's run to the next. Packing them is half of a short run."""

from __future__ import annotations

import hashlib
import os
import shutil
from pathlib import Path

from ansible import constants, release
from ansible.plugins.callback import CallbackBase

_PACKED = Path(constants.DEFAULT_LOCAL_TMP, "ansiballz_cache")


class CallbackModule(CallbackBase):  # type: ignore[misc]
    CALLBACK_VERSION = 2.0
    CALLBACK_TYPE = "aggregate"
    CALLBACK_NAME = "reuse_modules"

    def v2_playbook_on_start(self, playbook: object) -> None:
        checkout = Path(os.environ.get("LAB_CHECKOUT", "."))
        sources = b"".join(path.read_bytes() for path in sorted(checkout.glob("plugins/module*/**/*.py")))
        self._kept = checkout / ".lab-modules" / hashlib.sha256(release.__version__.encode() + sources).hexdigest()[:16]
        self._kept.mkdir(parents=True, exist_ok=True)
        shutil.copytree(self._kept, _PACKED, ignore=shutil.ignore_patterns(".*"), dirs_exist_ok=True)

    def v2_playbook_on_stats(self, stats: object) -> None:
        for module in _PACKED.iterdir():
            if not (self._kept / module.name).exists():
                os.replace(shutil.copy(module, self._kept / f".{os.getpid()}"), self._kept / module.name)
