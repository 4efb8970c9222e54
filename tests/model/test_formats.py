"""Each format, packed and unpacked again, against the gguf package."""

import subprocess
import sys

import numpy as np
import pytest

import make_model
from models import FORMATS, dequantise
from support import MOERUN, ROOT


@pytest.mark.parametrize("kind", FORMATS)
def test_values_are_exactly_those_of_the_gguf_package(kind):
    """Random bytes hold every scale, from subnormal to infinite."""
    f = make_model.FORMATS[kind]
    rows = np.random.default_rng(f.id).integers(0, 256, (2003, 256 // f.block * f.size), np.uint8)
    for row, byte in enumerate([0x00, 0xFF, 0x7B, 0x01, 0x80]):
        rows[row] = byte
    command = [MOERUN.parent / "check_kernels", "--dequantise", "--type", kind]
    got = np.frombuffer(subprocess.run(command, input=rows.tobytes(), capture_output=True, check=True).stdout, "<f4")
    with np.errstate(all="ignore"):
        want = dequantise(kind, rows)
    assert np.isfinite(want).mean() > 0.9
    np.testing.assert_array_equal(got, want)


def test_codebooks_are_those_of_the_gguf_package(tmp_path):
    subprocess.run([sys.executable, ROOT / "tools" / "make_codebooks.py", tmp_path], check=True)
    for name in ("codebooks.c", "codebooks.h"):
        assert (tmp_path / name).read_text() == (ROOT / "kernels" / name).read_text()
