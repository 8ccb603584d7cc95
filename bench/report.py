"""Time the report at 1, 100 and 1,000 eight-GPU nodes: building its files, and opening its page."""

from __future__ import annotations

import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "collections"))

from ansible_collections.gpufleet.driver.plugins.plugin_utils.report.files import write_report

from .browser import Browser, chromium
from .report_data import simulated_state

SIZES = (1, 100, 1000)
REPEATS = 5
BUILD_TARGET, OPEN_TARGET = 5.0, 2.0  # seconds, for the slowest of the repeats


def measure(browser: Browser, folder: Path, nodes: int) -> bool:
    state = simulated_state(nodes)
    building, opening = [], []
    for _ in range(REPEATS):
        start = time.perf_counter()
        page = write_report(folder, state, finished=True)
        building.append(time.perf_counter() - start)
        browser.open(page.as_uri())
        opening.append(browser.drawn())
    met = max(building) < BUILD_TARGET and max(opening) < OPEN_TARGET
    figures = "".join(f"{statistics.median(times):9.2f} ({max(times):.2f})" for times in (building, opening))
    print(f"{nodes:6}{figures}{page.stat().st_size / 1e6:10.2f}  {'met' if met else 'MISSED'}")
    return met


def main() -> int:
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        print(f"Simulated journals. Seconds: the median of {REPEATS} (the slowest).")
        print(f"{'nodes':>6}{'build':>16}{'open':>16}{'page, MB':>10}")
        print(f"{'target':>6}{f'under {BUILD_TARGET:g}':>16}{f'under {OPEN_TARGET:g}':>16}")
        misses = [nodes for nodes in SIZES if not measure(browser, Path(folder), nodes)]
    return 1 if misses else 0


if __name__ == "__main__":
    sys.exit(main())
