"""The fault campaign: break a rollout at a chosen step, run the same command again, and let the observer judge."""
