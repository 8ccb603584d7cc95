"""Write docs/findings.md, from the catalogue of findings."""

from __future__ import annotations

from pathlib import Path

from ansible_collections.gpufleet.driver.plugins.module_utils.catalog import eager, gate, packages, peers, rollout
from ansible_collections.gpufleet.driver.plugins.module_utils.catalog.entry import (
    MESSAGE_LIMIT,
    Catalog,
    Class,
    Entry,
    Section,
)
from ansible_collections.gpufleet.driver.plugins.module_utils.findings import FINDINGS_LIMIT

PAGE = Path(__file__).resolve().parents[1] / "docs/findings.md"
_PARTS = (gate, peers, packages, rollout, eager)
WHOLE = Catalog(*dict.fromkeys(section for part in _PARTS for section in part.CATALOG.sections))
CLASSES: dict[Class, str] = {
    "environment": "It kept the probe from the GPUs, and says nothing about the GPUs or the driver.",
    "may settle": "A node that has just booted may still be starting this. If it is new since the baseline, the check "
    "waits for it, for up to `driver_update_settle_timeout`.",
    "will not settle": "Waiting does not help, so the check does not wait for anything else either.",
    "diagnosed": "The probe is retried in other ways, and a finding that starts with `cause_` tells why it failed.",
    "memory fault": "On one GPU these count as one fault. If the baseline had one, another is not new.",
    "ddp fault": "These count as one fault too, if the same cause was found before and after the update.",
    "not begun": "If this stops an install before anything has changed, the node goes back to work as it was.",
}
_TEXT = """# Findings

<!-- Made by `make docs` from plugins/module_utils/catalog/. -->

A finding is one thing that was seen on a node. Search this page for its code. The action in the finding itself may be
more specific than the one here, so follow that first. [checks.md](checks.md) describes the checks.

| Key | Meaning |
|---|---|
| `code` | One of the codes below. |
| `severity` | `fail` means that the check or the step did not pass. `warn` and `info` stop nothing. |
| `gpu` | The GPU's PCI bus id as nvidia-smi spells it, or null. |
| `message` | What was seen. |
| `action` | What to do next. |
| `preexisting` | Whether the node had the same fault before the update. It is there only if the check had a baseline. |

A check lists its failures first. It gives at most {findings} findings, each with at most {characters:,} characters
of message. Some codes belong to [classes](#classes), which say how a run treats them.

{sections}

## Classes

| Class | Meaning |
|---|---|
{classes}
"""


def _row(*cells: str) -> str:
    return "| " + " | ".join(cell.replace("|", "\\|").replace("*", "\\*") for cell in cells) + " |"


def _cells(entry: Entry) -> tuple[str, ...]:
    severity = f"{entry.severity}, or warn {entry.only_warns}" if entry.only_warns else entry.severity
    return f"`{entry.code}`", severity, entry.cause, entry.action, ", ".join(entry.classes)


def _section(section: Section) -> str:
    width = 5 if any(entry.classes for entry in section.entries) else 4
    heads = ("Code", "Severity", "What happened", "What to do", "Classes")[:width]
    table = [_row(*heads), "|---" * width + "|", *(_row(*_cells(entry)[:width]) for entry in section.entries)]
    return "\n\n".join(filter(None, (f"## {section.title}", section.intro, "\n".join(table))))


def page() -> str:
    return _TEXT.format(
        findings=FINDINGS_LIMIT,
        characters=MESSAGE_LIMIT,
        sections="\n\n".join(map(_section, WHOLE.sections)),
        classes="\n".join(_row(name, meaning) for name, meaning in CLASSES.items()),
    )


if __name__ == "__main__":
    PAGE.write_text(page())
