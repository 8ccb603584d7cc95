"""Slurm and its nodes in one process, on a clock that tests advance. See docs/in-process-slurm.md."""
