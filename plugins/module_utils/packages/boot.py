"""Which kernel the next boot will start."""

from __future__ import annotations

import os

from . import grub
from .commands import Commands
from .model import version_order


def running_kernel() -> str:
    return os.uname().release


def next_kernel(commands: Commands) -> str:
    images, loader = grub.images(), grub.detect(commands)
    chosen = loader.menu().next().kernel if loader else None
    if chosen and chosen in images:
        return chosen
    # With no boot loader to ask, a kernel that is not in /boot came over the network, and will again.
    return max(images, key=version_order) if running_kernel() in images else running_kernel()
