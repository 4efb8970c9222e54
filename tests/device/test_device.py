"""The checks of tools/check_device.py, on OpenCL unless MOERUN_TEST_DEVICE names another driver."""

import os
from pathlib import Path

import pytest

from device_checks import CHECKS
from device_checks.rig import Rig, Unavailable
from support import MOERUN


@pytest.mark.parametrize("name", CHECKS)
def test_device(device, tmp_path, name):
    granite = os.environ.get("MOERUN_GRANITE")
    try:
        CHECKS[name](Rig(MOERUN.parent, device, tmp_path, Path(granite) if granite else None))
    except Unavailable as reason:
        pytest.skip(str(reason))
