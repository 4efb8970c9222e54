"""The checks of tools/check_device.py, on OpenCL unless MOERUN_TEST_DEVICE names another driver."""

import os
import re
from pathlib import Path

import pytest

from device_checks import CHECKS
from device_checks.rig import Rig, Unavailable
from support import MOERUN

WITH_GRAPHS = (
    "long-decode|(all|admitted|evicted|cold)-experts|server-qwen35moe|killed|outgrown|lost-device|auto|not-finite-blk.1"
)


@pytest.mark.parametrize("name", CHECKS)
def test_device(device, tmp_path, name):
    granite = os.environ.get("MOERUN_GRANITE")
    try:
        CHECKS[name](Rig(MOERUN.parent, device, tmp_path, Path(granite) if granite else None))
    except Unavailable as reason:
        pytest.skip(str(reason))


@pytest.mark.parametrize("name", [name for name in CHECKS if re.search(WITH_GRAPHS, name)])
def test_graphs_and_flags_on_a_mock_of_cuda(device, tmp_path, name):
    if device != "opencl":
        pytest.skip("the mock runs on PoCL")
    CHECKS[name](Rig(MOERUN.parent, "cuda", tmp_path, program="tests/moerun_mock_cuda"))
