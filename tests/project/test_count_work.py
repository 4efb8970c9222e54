"""tools/bench/count_work.py, and through it how evenly a pass is shared among many cores. Nothing here is timed."""

import json
import subprocess
import sys

import pytest

from support import MOERUN, ROOT, SAMPLE, SANITIZED, run

PROGRAM = MOERUN.parent / "tools/bench/counter/count_work"
LARGE = "pack:2 [numa] l3:8 core:8 pu:1"

pytestmark = pytest.mark.skipif(SANITIZED, reason="a build with sanitizers has no counter")


def count(model, machine, *flags):
    """The rows for prefill and decode."""
    command = [sys.executable, ROOT / "tools/bench/count_work.py", "--program", PROGRAM, "--layers", "2", "--json"]
    output = subprocess.check_output([*command, "--models", model, "--machines", machine, *flags], text=True)
    return [json.loads(line) for line in output.splitlines()]


def test_one_core_has_all_the_work_of_the_model():
    """A token of Qwen3-30B has 3.04 billion active weights beside its embedding. The other steps add a little."""
    weights = 48 * 2048 * (2 * 4096 + 2 * 512 + 128 + 8 * 3 * 768) + 2048 * 151936
    attention = 48 * (4096 + 65) * 32 * 2 * 128
    prefill, decode = count("qwen3", "core:1 pu:1")
    assert prefill["path"] == decode["path"] == 1
    assert 1 < decode["even_macs"] / (weights + attention) < 1.03


@pytest.mark.parametrize(("model", "fork_joins"), [("qwen3", 4), ("deepseek", 9)])
def test_128_cores_share_a_pass_evenly(model, fork_joins):
    prefill, decode = count(model, LARGE)
    assert 1 < prefill["path"] <= 1.2 and 1 < decode["path"] <= 1.35
    assert (decode["fork_joins"], decode["barriers"]) == (fork_joins, 3)


def test_idle_cores_are_noticed():
    """The largest matrices of a layer have fewer groups of 16 rows than these cores."""
    assert count("qwen3", "pack:2 [numa] l3:32 core:8 pu:1", "--depth", "0")[1]["path"] > 3


def test_the_count_is_the_same_each_time():
    assert count("qwen3", "l3:3 core:5 pu:1") == count("qwen3", "l3:3 core:5 pu:1")


@pytest.mark.parametrize("arguments", [[], [SAMPLE, 0, 0], [SAMPLE, -1, 1], ["no.gguf", 0, 1]])
def test_bad_arguments_get_one_line(arguments):
    result = run(*arguments, program=[PROGRAM])
    assert result.returncode == 1 and result.stderr.startswith(b"count_work: ") and result.stderr.count(b"\n") == 1
