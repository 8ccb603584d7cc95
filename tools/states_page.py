"""Write docs/states.md, from the machine's table."""

from __future__ import annotations

from pathlib import Path

from ansible_collections.gpufleet.driver.plugins.module_utils.rollout.steps import STEPS

PAGE = Path(__file__).resolve().parents[1] / "docs/states.md"
_TEXT = """# A node's states

<!-- Made by `make docs` from STEPS in plugins/module_utils/rollout/steps.py. -->

A node is in exactly one state, which is stored in its journal on the Slurm host. A solid arrow follows a step that
passed, and a dotted one a step that failed. A step that the node does not need is passed over.

```mermaid
flowchart TD
    waiting --> draining --> try_job
{arrows}
    undo{{can it be undone?}} -->|yes: the same steps, back to what it ran| undo_change
    undo -->|no| hold
    check_after -.->|only EAGER helps, and the site accepts it| keep_eager
    tidy --> in_service
    held -->|the next run| reconnect
```

| State | The node |
|---|---|
| `waiting` | Runs jobs, perhaps under a reservation of ours |
| `draining` | Still has jobs, but starts none. Our reservation closes it, or our drain if reservations are off |
| A step | Is taken: drained, reserved and empty. For `try_job` and `run_job` it is resumed inside our reservation |
| `tidy`, `in_service` | Runs jobs again. In `tidy`, a run has yet to remove its older package copies |
| `held` | Stays out of service until a run finds that it passes |

The diagram leaves out these cases:

- `try_job` makes sure that Slurm would start the probe's job. It may run [a trial job](site.md#the-trial-job).
- A node whose first check could not run, or whose install could not begin, goes to `give_back`.
- A node is held and not rolled back if its failure says nothing about the change: it had the same fault before, or
  somebody else drained it, or the probe was killed. It is also held if it fails on the way back.
- A node with nothing to undo gets one reboot, and then the checks again.
- `certify.yml` changes nothing, and reboots only a node whose drain it has adopted.
- `change` is the site's own, and runs on the way to the new. `undo_change` runs on the way to the old.
- A step that was only [disturbed](how-it-works.md#when-a-step-is-disturbed) is repeated. If ssh dropped, `reconnect`
  comes first.
- If slurmd does not register after its one restart, the change is undone.
"""


def page() -> str:
    arrows = []
    for name, step in STEPS.items():
        arrows.append(f"    {name} --> {step.passed}")
        if step.failed not in (name, step.passed):
            arrows.append(f"    {name} -.-> {step.failed}")
    return _TEXT.format(arrows="\n".join(arrows))


if __name__ == "__main__":
    PAGE.write_text(page())
