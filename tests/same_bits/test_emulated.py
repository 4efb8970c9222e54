"""One binary on other CPUs, under qemu-user. test_same_bits.py compares their logits."""

import subprocess

import pytest

from support import SAMPLE, assert_error, run, run_json


def test_best_instruction_set_is_chosen(emulated):
    result = run_json("bench", SAMPLE, "-p", 6, "-n", 1, "-r", 1, "--no-limits", "--json", **emulated.options)
    assert result["isa"] == emulated.isa


def test_missing_instruction_set_is_an_error(emulated):
    assert_error(run("bench", SAMPLE, "--isa", "avx512", **emulated.options), 1, "lacks avx512", emulated.isa)


def test_kernels_match_their_references(emulated):
    if emulated.isa == "scalar":
        pytest.skip("the scalar kernels are the references")
    command = [*emulated.launcher, emulated.build / "check_kernels", "--quick", "--isa", emulated.isa]
    result = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0 and f"{emulated.isa}: checked" in result.stdout, result.stdout


def test_sampled_text_is_the_same(emulated):
    args = [SAMPLE, "--raw", "-p", "In the beginning", "-n", 12, "--seed", 5, "--json"]
    assert run_json(*args, **emulated.options)["tokens"] == run_json(*args)["tokens"]
