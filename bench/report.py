"""Time the report at 1, 100 and 1,000 eight-GPU nodes: building its files, and opening its page."""

from __future__ import annotations

import argparse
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


def take_picture(browser: Browser, folder: Path, picture: Path) -> None:
    browser.open(write_report(folder, simulated_state(12), finished=True).as_uri(), width=1180, height=1340)
    picture.write_bytes(browser.screenshot())


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.report", description=__doc__)
    parser.add_argument("--picture", type=Path, help="only write a picture of a report of 12 nodes to this PNG file")
    picture = parser.parse_args().picture
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        if picture:
            take_picture(browser, Path(folder), picture)
            return 0
        print(f"Simulated journals. Seconds: the median of {REPEATS} (the slowest).")
        print(f"{'nodes':>6}{'build':>16}{'open':>16}{'page, MB':>10}")
        print(f"{'target':>6}{f'under {BUILD_TARGET:g}':>16}{f'under {OPEN_TARGET:g}':>16}")
        misses = [nodes for nodes in SIZES if not measure(browser, Path(folder), nodes)]
    return 1 if misses else 0


if __name__ == "__main__":
    sys.exit(main())
