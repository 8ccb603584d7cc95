"""Change the packages of a lab node. Run it there: PYTHONPATH=/opt/lab python3 -m lab.packages COMMAND"""

from __future__ import annotations

import argparse
import os
import sys
from typing import Callable

from . import node
from .standin import FIRST_RELEASE, RELEASES, REPOSITORY


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python3 -m lab.packages", description=__doc__, epilog=f"Releases: {', '.join(RELEASES)}"
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, action: Callable[..., None], text: str) -> argparse.ArgumentParser:
        subparser = commands.add_parser(name, help=text, description=text)
        subparser.set_defaults(action=action)
        return subparser

    command("provision", node.provision, f"set up the lab's root filesystem, with {FIRST_RELEASE} installed")
    become = command("become", node.become, "take the driver from another SOURCE; el8, el9 and el10 use dnf")
    become.add_argument("source", choices=node.SOURCES)
    become.add_argument("--release", choices=RELEASES, default=FIRST_RELEASE)
    install = command("install", node.install, "install RELEASE as an administrator would by hand")
    install.add_argument("release", choices=RELEASES)
    for subparser in (become, install):
        subparser.add_argument("--flavour", choices=["open", "proprietary"], default="open")
        subparser.add_argument("--precompiled", action="store_true")
    command("fabric-manager", node.add_fabric_manager, "install and enable Fabric Manager, with NSCQ")
    command("kernels", node.add_kernels, "boot stand-in kernels with a stand-in GRUB, from now on")
    command("drop", node.drop, "take RELEASE out of the repository").add_argument("release", choices=RELEASES)
    command("remove-repository", node.remove_repository, "take the whole repository away")
    for fault, effect in (("fail-build", "fail"), ("stall-build", "wait")):
        subparser = command(fault, node.switch, f"make the module build of RELEASE {effect}, until --off")
        subparser.add_argument("release", choices=RELEASES)
        subparser.add_argument("--off", dest="on", action="store_false")
        subparser.set_defaults(fault=fault)

    arguments = vars(parser.parse_args())
    action = arguments.pop("action")
    if action is not node.provision and not REPOSITORY.parent.exists():
        sys.exit("This is not a lab node, and these commands would damage it.")
    if action is node.provision and not os.path.exists("/opt/lab"):
        sys.exit("This is not the lab's root filesystem, and provisioning would damage it.")
    os.umask(0o022)
    action(**arguments)


if __name__ == "__main__":
    main()
