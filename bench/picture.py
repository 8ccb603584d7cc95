"""make picture: run a rollout in the lab, and take the README's picture of its report."""

from __future__ import annotations

import os
import tempfile
from pathlib import Path

from lab.cluster import Lab
from lab.host import CHECKOUT

from .browser import chromium

PICTURE = CHECKOUT / "docs/report.png"


def main() -> None:
    lab = Lab("picture", reuse_modules=True)
    with tempfile.TemporaryDirectory() as folder:
        try:
            nodes = lab.up(5, owner=os.getpid())
            for node in nodes[:3]:
                lab.set_fault(node, "ddp_lazy", "570")  # the update cures it
            lab.set_fault(nodes[3], "ecc")  # it had that before, so it is held and the rollout goes on
            run = lab.start_playbook(
                "validate_driver_update.yml", driver_update_max_unavailable="60%", driver_update_report_dir=folder
            )
            print(run.communicate()[0])
        finally:
            lab.down()
        with chromium() as browser:
            browser.open(Path(folder, "report.html").as_uri(), width=1180, height=580)
            PICTURE.write_bytes(browser.screenshot())


if __name__ == "__main__":
    main()
