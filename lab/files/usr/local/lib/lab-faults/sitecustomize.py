"""As the probe forks its first rank: freeze that rank, or kill the probe as the kernel does for want of memory."""

import itertools
import os
import signal

_forks = itertools.count()

if os.environ["LAB_FAULT"] == "oom":
    os.register_at_fork(after_in_parent=lambda: os.kill(os.getpid(), signal.SIGKILL))
else:
    os.register_at_fork(
        after_in_parent=lambda: next(_forks),
        after_in_child=lambda: next(_forks) or os.kill(os.getpid(), signal.SIGSTOP),  # type: ignore[func-returns-value]
    )
