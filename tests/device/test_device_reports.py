"""What plan, bench, the profile and the server's metrics say with a device, and without one."""

import pytest

from served import TEXT
from serving import serve
from support import SAMPLE, run, run_json, run_ok

BENCH = ["bench", SAMPLE, "-p", 64, "-n", 4, "-r", 1, "--no-limits"]


def test_without_a_device_only_json_names_one():
    plan, bench = run_json("plan", SAMPLE, "--json"), run_json(*BENCH, "--json", "--profile")
    assert plan.pop("device") == bench.pop("device") == "cpu"
    table = run(*BENCH, "--profile")
    with serve(SAMPLE) as server:
        server.post(TEXT, prompt="And", max_tokens=2)
        said = [plan, bench, run_ok("plan", SAMPLE), table.stdout, table.stderr, server.metrics(), server.output()]
    assert [text for text in said if "device" in str(text)] == []


def test_plan_keeps_within_the_budget(device):
    command = ["plan", SAMPLE, "--device", device, "-b", 8, "-c", 128, "--gpu-budget", "12M"]
    plan = run_json(*command, "--json")
    sizes = plan["device_plan"]
    assert plan["device"].startswith(f"{device}:") and sizes["budget_bytes"] == 12 << 20 and sizes["kv_tokens"] == 128
    fixed = sizes["trunk_bytes"] + sizes["buffer_bytes"] + sizes["streaming_bytes"]
    assert 0 < fixed + max(sizes["kv_bytes"], sizes["cached_experts"] * sizes["bytes_per_expert"]) <= 12 << 20
    assert f"device: {plan['device']} holds {sizes['layers']} of 4 layers" in run_ok(*command).decode()


@pytest.mark.parametrize(("cache", "rate"), [("0", 0), ("1G", 1)])
def test_bench_gives_hit_rates_without_a_profile(device, cache, rate):
    command = [*BENCH, "--device", device, "--gpu-cache", cache]
    assert run_json(*command, "--json")["device_cache"] == {"prefill_hit_rate": rate, "decode_hit_rate": rate}
    assert f"decode: {100 * rate}.0% of the chosen experts" in run_ok(*command).decode()


def test_profile_of_a_device_that_ran_everything(device):
    command = [*BENCH[:-1], "--device", device, "--profile", "-p", 0]
    table, report = run(*command), run_json(*command, "--json")
    assert table.returncode == 0 and b"100.0% cached" in table.stderr
    assert not {"nan", "-nan", "inf"} & set((table.stdout + table.stderr).decode().replace("%", " ").split())
    assert report["device_cache"]["prefill_hit_rate"] is None and report["limits"]["decode_bandwidth_share"] == 0
    decode = report["profile"]["decode"]
    assert sum(part["ms"] for part in decode["parts"].values()) == pytest.approx(decode["ms"])
