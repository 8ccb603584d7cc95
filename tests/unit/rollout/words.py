"""Names that the tests of whole rollouts share."""

A, B, C, D = (f"gpu{number:03}" for number in range(1, 5))
OLD, NEW = "570.124.04", "580.105.08"
MINUTE, HOUR = 60, 3600
# What is done to a node.
UPDATE = ["install 580", "reboot"]
THERE_AND_BACK = [*UPDATE, "install 570", "reboot"]
EMPTYING = "MIXED+MAINTENANCE+RESERVED"
