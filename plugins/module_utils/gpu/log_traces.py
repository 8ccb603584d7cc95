"""Find the kernel's reports of a crash, a hang or a warning whose stack runs through NVIDIA's modules."""

from __future__ import annotations

import re

_HEADING = re.compile(
    r"(?P<hang>(?:(?:NMI )?watchdog: )?(?:BUG: soft lockup|(?:CPU\d+: )?Watchdog detected hard LOCKUP)"
    r"|INFO: task\b|(?:rcu: )?INFO: rcu_\w+ (?:self-)?detected stall)"
    r"|(?P<oops>BUG: |kernel BUG at |Unable to handle kernel |general protection fault|Kernel panic - "
    r"|(?:Oops|Internal error|invalid opcode|divide error|stack segment|double fault|int3): .{0,120}\[#\d)"
    r"|(?P<kernel_warning>WARNING: (?:CPU: \d+ PID: \d+ at |at \S+:\d+ |\S+:\d+ at \S+\+0x)|UBSAN: [\w-]+ in )"
)
# A frame that the unwinder only guessed begins with "? ", and does not match.
_FRAME = re.compile(
    r"(?:(?:R?IP|pc|lr) ?:? +|(?:PC|LR) is at )?(?:[0-9a-f]{4}:)?(?:\[<[0-9a-f]+>\] +){0,2}"
    r"([\w.$]+)\+0x[0-9a-f]+/0x[0-9a-f]+(?: \[(\w+)[] ])?"
)
_END = re.compile(r"---\[ end trace [0-9a-f]+ \]")
# By name, since the kernel has modules of its own, such as nvidia_cspmu, that are no part of the driver.
_MODULES = {
    *("nvidia", "nvidia_uvm", "nvidia_modeset", "nvidia_drm", "nvidia_peermem", "nvidia_vgpu_vfio"),
    *("nvidia_fs", "nv_peer_mem", "gdrdrv"),
}
# Stacks that are printed only to inform: when memory is short, and beside some Xids.
_INFORMING_FRAMES = {"dump_header", "warn_alloc", "os_dump_stack"}


class TraceReader:
    """Follows one report at a time. A report owns one stack, so it is not blamed for a later one without a heading."""

    def __init__(self) -> None:
        self.kind: str | None = None
        self.heading = ""
        self.in_stack = self.has_frames = False

    def read(self, message: str, continued: bool) -> tuple[str, str, str] | None:
        """The report's kind, the place in the driver and a description, at its first frame in the driver."""
        if "invoked oom-killer" in message or "page allocation failure" in message:
            self.kind = None  # these begin with the program's name, which could pass for a heading
            return None
        heading = None if continued else _HEADING.match(message)
        if heading:
            # An oops has several heading lines, and the first says most.
            if not (self.kind == heading.lastgroup == "oops" and not self.in_stack and "[#" in message):
                self.heading = message
            self.kind, self.in_stack, self.has_frames = heading.lastgroup, False, False
            return None
        if not self.kind:
            return None
        begins, frame = message in ("Call Trace:", "Call trace:"), _FRAME.match(message)
        self.in_stack |= begins
        self.has_frames |= self.in_stack and bool(frame)
        if (begins and self.has_frames) or _END.match(message) or (frame and frame[1] in _INFORMING_FRAMES):
            self.kind = None
        elif frame and frame[2] in _MODULES:
            kind, self.kind = self.kind, None
            return kind, f"{frame[2]} {frame[1]}", f"{self.heading}, in {frame[1]} [{frame[2]}]"
        return None
