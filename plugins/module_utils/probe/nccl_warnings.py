"""Judge NCCL's WARN lines. The harmless ones are worded as in its releases from 2.10 to 2.30; any other fails."""

from __future__ import annotations

import re
from typing import Iterator

from ..catalog.probe import finding
from ..findings import Finding

SHOWN = 3
_HARMLESS = (
    # News from the fabric, and adapters that NCCL goes on without.
    r"NET/IB ?: (\S+ )?Got (non-fatal )?async (error )?event( on \S+)? ?: "
    r"(client reregistration|port active|(GID table|LID|P_Key|SM) change)(\(\d+\))?",
    r"NET/IB : \S+ GID table changed",
    r"NET/IB : Unable to open device \S+",
    r"Call to ibv_open_device failed",
    r"Failed to open libibverbs\.so\S*",
    # It finds another way. Nodes without the driver's development package have no unversioned libcuda.so.
    r"Could not find a path for pattern \d+, falling back to simple order",
    r"Failed to find CUDA library .*\(NCCL_CUDA_PATH=.*",
    r"Unable to create thread context due to old driver, disabling\.",
    # A setting of the site's that it limits or ignores, or that needs the network plugin which the probe leaves out.
    r"User asked for a m(in|ax)imum of -?\d+ channels, (limiting|setting it) to \d+",
    r"m(in|ax)CTAs \d+ is larger than (#channels upper limit \d+(, cap it to \d+)?|maxCTAs \d+, set both to \d+)",
    r"Invalid NCCL_\w*NTHREADS \d+ \((maximum|minimum|must be a multiple of) \d+\)\.?",
    r"NCCL_WORK_FIFO_\w+=\d+ is being ignored because it is not a power of 2\.",
    r"NCCL_CGA_CLUSTER_SIZE value \d+ is too big\. Limiting value to \d+\.",
    r"NET/Socket : .* is greater than the maximum allowed, setting (NCCL_NSOCKS_PERTHREAD )?to \d+",
    r"Both NCCL_CTA_POLICY_ZERO and NCCL_CTA_POLICY_EFFICIENCY are set .*",
    r"Ignoring SHM locality, .*",
    r"CollNet (is not supported or fails to initialize, ignoring \S+|currently only supports up to .*)",
    r"Profiler init failed with error .* Continue without profiler\.",
    r"Could not open XML topology file .*",
    r"Unable to open .*, not dumping topology\.",
)


def judge_warnings(lines: list[str]) -> Iterator[Finding]:
    harmless = re.compile(f"NCCL WARN ({'|'.join(_HARMLESS)})")
    harmful = [line for line in dict.fromkeys(lines) if line.count("NCCL WARN") > 1 or not harmless.fullmatch(line)]
    if harmful:
        more = f" (and {len(harmful) - SHOWN} more)" if len(harmful) > SHOWN else ""
        yield finding("nccl_warning", " | ".join(harmful[:SHOWN]) + more)
    elif lines:
        yield finding("nccl_warning_harmless", lines[0])
