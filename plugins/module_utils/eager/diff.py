"""What the mitigation does to each file, for --diff."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from .mitigation import FLAG, Mitigation


@dataclass
class MitigationWithDiff(Mitigation):
    diff: list[dict[str, str]] = field(default_factory=list)

    def remove(self) -> None:
        if FLAG.exists():
            self.diff.append({"prepared": f"remove {FLAG}"})
        super().remove()

    def _write(self, path: Path, content: bytes, mode: int, owner: tuple[int, int] | None = None) -> None:
        before = path.read_bytes() if path.exists() else None
        if before is None:
            self.diff.append({"prepared": f"create {path}"})
        if (before or b"") != content:
            texts = {"before": (before or b"").decode(errors="replace"), "after": content.decode(errors="replace")}
            self.diff.append({"before_header": str(path), "after_header": str(path), **texts})
        super()._write(path, content, mode, owner)
