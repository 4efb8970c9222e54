"""The checks that a device gives the CPU's results, for check_device.py and for the tests. They need numpy only."""

from . import failures, generation, logits
from .rig import Check

CHECKS: dict[str, Check] = generation.CHECKS | logits.CHECKS | failures.CHECKS
