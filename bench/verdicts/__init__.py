"""The fleet's verdicts on a driver and on a node, in a seeded simulation."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "collections"))
