"""Runs as root outside the lab: starts the hub, and removes what outlives it (cgroups and the lab's folder)."""

from __future__ import annotations

import fcntl
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

from .host import CHECKOUT, SYSTEM_PATH
from .hub import remove_cgroups


def keep(folder: Path) -> None:
    spec = json.loads((folder / "lab.json").read_text())
    lock = (folder / "lab.json").open()
    fcntl.flock(lock, fcntl.LOCK_EX)  # held for as long as the lab is up
    if os.fork():
        return
    os.setsid()
    with (folder / "hub.log").open("w") as log, open(os.devnull) as nothing:
        for source, target in ((nothing, 0), (log, 1), (log, 2)):
            os.dup2(source.fileno(), target)
    isolate = ["unshare", "--net", "--mount", "--uts", "--ipc", "--pid", "--fork", "--kill-child", "--mount-proc"]
    hub = subprocess.Popen(
        # However this process ends, the lab ends with it.
        ["setpriv", "--pdeathsig=KILL", *isolate, sys.executable, "-B", "-m", "lab.hub", str(folder)],
        cwd=CHECKOUT,
        env={"PATH": SYSTEM_PATH},
    )
    signal.signal(signal.SIGTERM, lambda *_: hub.kill())
    while hub.poll() is None:
        if not folder.exists() or (spec["owner"] and not Path(f"/proc/{spec['owner']}").exists()):
            hub.kill()
        time.sleep(0.1)
    # After a crash, the log stays for `up` to show.
    sweep(folder if hub.returncode <= 0 else None, spec["cgroups"])


def sweep(folder: Path | None, cgroups: list[str]) -> None:
    remove_cgroups(map(Path, cgroups))
    if folder and folder.exists():
        shutil.rmtree(folder)


if __name__ == "__main__":
    if sys.argv[1] == "keep":
        keep(Path(sys.argv[2]))
    else:
        sweep(Path(sys.argv[2]), sys.argv[3:])
