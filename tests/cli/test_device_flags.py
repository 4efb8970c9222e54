"""The flags that choose a device. None of these tests needs one."""

import os

import pytest

from support import SAMPLE, assert_error, run, run_json, run_ok

PROMPT = [SAMPLE, "-p", "And", "-n", 4, "--temp", 0]


def environment(device):
    return os.environ | {"MOERUN_DEVICE": device}


@pytest.mark.parametrize("value", ["gpu", "", "cuda:", "cuda:-1", "cuda:1x", "cpu:0", "auto:1", "opencl:123456789012"])
def test_bad_device(value):
    assert_error(run("plan", SAMPLE, "--device", value), 2, "--device", "cuda[:N]")


@pytest.mark.parametrize("flags", ["--gpu-budget 0", "--gpu-cache -1", "--gpu-cache lots", "--moe-cache-mib 1G"])
def test_bad_size(flags):
    assert_error(run("plan", SAMPLE, *flags.split()), 2, flags.split()[0])


@pytest.mark.parametrize(
    "flags",
    ["--device none", "--device CUDA7", "--device CUDA0,CUDA1", "--device Vulkan0", "--device=Metal", "-dev cuda", "-ngl 0"],
)
def test_names_of_llama_cpp_run_anywhere(flags):
    result = run(*PROMPT, *flags.split())
    assert result.returncode == 0 and result.stdout == run_ok(*PROMPT) and result.stderr.count(b"moerun: note: ") == 1


def test_commands_without_a_device_take_the_flag():
    assert run_ok("info", SAMPLE, "--device", "any", env=environment("any")) == run_ok("info", SAMPLE)


def test_environment_gives_the_default():
    assert_error(run("plan", SAMPLE, env=environment("gpu")), 2, "MOERUN_DEVICE")
    assert_error(run("plan", SAMPLE, env=environment("OpenCL:99")), 1, "no device opencl:99")
    for flags in (["--device", "CPU"], ["-ngl", 0], ["-dev", "none"]):
        assert run_json("plan", SAMPLE, "--json", *flags, env=environment("opencl:99"))["device"] == "cpu"


def test_list_marks_the_device_that_auto_chooses():
    [chosen] = [line.split()[0] for line in run_ok("--list-devices").decode().splitlines() if "auto chooses" in line]
    assert run_json("plan", SAMPLE, "--json", "--device", "auto")["device"].split()[0] == chosen


def test_completion():
    assert run_ok("__complete", "bench", "--device", "c").split() == [b"words", b"cpu", b"cuda"]
