"""The machine as tests use it."""

from __future__ import annotations

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path
from typing import Any

from ..cluster import LABS, _as_root
from ..host import CHECKOUT, LabError, require_support
from . import image
from .qemu import HOST, Guest


class Machine(Guest):
    def __init__(self, name: str = "vm") -> None:
        super().__init__(LABS / name)
        self.inventory = self.folder / "inventory.yml"
        self.old_kernel = self.new_kernel = ""

    def up(self) -> None:
        """Start afresh. The cached disk never changes: what the guest writes lasts until `down`."""
        if os.uname().machine != "x86_64":
            raise LabError("The machine with real kernels needs an x86-64 host.")
        if not (image.QEMU.exists() and image.DISK.exists()):
            require_support()
            _as_root("lab.vm.image", prefix="unshare --mount --pid --fork --kill-child --mount-proc")
        self.old_kernel, self.new_kernel = image.kernels()
        self.start(image.QEMU, image.DISK, "-snapshot")
        settings = {
            "ansible_ssh_common_args": shlex.join(["-F", str(self.ssh_config)]),
            "ansible_ssh_args": "-o ControlMaster=no",  # a shared connection would outlive a reset
            "ansible_python_interpreter": "/usr/bin/python3",
            "ansible_pipelining": True,
        }
        self.inventory.write_text(json.dumps({"gpu_nodes": {"hosts": {HOST: settings}}}, indent=2) + "\n")

    def kernel(self) -> str:
        return self.run("uname -r").stdout.strip()

    def driver(self) -> str:
        """The version of the loaded module, or nothing."""
        return self.run("cat /sys/module/nvidia/version", check=False).stdout.strip()

    def module(self, name: str, /, **arguments: object) -> dict[str, Any]:
        """Run an Ansible module, and return its result, also if it failed."""
        tree = self.folder / "results"
        (tree / HOST).unlink(missing_ok=True)
        argv = [str(Path(sys.executable).with_name("ansible")), HOST, "-i", str(self.inventory), "--tree", str(tree)]
        env = {key: value for key, value in os.environ.items() if not key.startswith("ANSIBLE_")}
        argv += ["-m", name, "-a", json.dumps(arguments)]
        done = subprocess.run(argv, cwd=CHECKOUT, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        if not (tree / HOST).exists():
            raise LabError(f"{name} gave no result:\n{done.stdout}{done.stderr}")
        result: dict[str, Any] = json.loads((tree / HOST).read_text())
        return result

    def copy(self, source: Path, target: str) -> None:
        """Copy a folder's contents into the folder `target`."""
        archive = subprocess.check_output(["tar", "-C", source, "--exclude=__pycache__", "-c", "."])
        command = f"mkdir -p {shlex.quote(target)} && tar -C {shlex.quote(target)} --no-same-owner -x"
        subprocess.run(["ssh", "-F", self.ssh_config, HOST, command], input=archive, check=True)
