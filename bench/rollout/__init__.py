"""A seeded simulation of a rollout on a busy fleet. docs/benchmarks.md describes the method."""

import sys
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
sys.path.append(str(REPOSITORY / "collections"))
