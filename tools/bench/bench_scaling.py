#!/usr/bin/env python3
"""Time how moerun scales with cores, nodes and hosts, and how it takes a crowded machine and a killed worker.

    bench_scaling.py bench.gguf --parts cores crowd recovery
    bench_scaling.py model.gguf --parts nodes

nodes      All NUMA nodes, against the CPUs of the first alone
cores      Two workers on a core each, against one on one
crowd      Alone, beside a process that spins, and with four threads for each core
recovery   The longest pause in a stream of text whose worker is killed
ranks      Two hosts with one core each, against one with two. Hosts are network namespaces, which needs root.
pooled     Three hosts with --budget each, against one
"""

import argparse
import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

from bench_programs import execute
from bench_results import BenchmarkError, Entry, Sample
from bench_rounds import Part, run_parts
from netns_hosts import network

BESIDE = "beside a busy process"


def speeds(entry: Entry) -> Sample:
    with contextlib.ExitStack() as stack:
        if entry.name == BESIDE:
            stack.callback(stack.enter_context(subprocess.Popen(["sh", "-c", "while :; do :; done"])).kill)
        report = json.loads(execute(entry.command).output)
    sample = {f"{speed} tok/s": report[f"{speed}_tok_s"] for speed in ("prefill", "decode") if report[f"{speed}_tok_s"]}
    decode = report["profile"]["decode"]
    if guests := decode["hosts"][1:]:
        sample["exchanges for each token"] = sum(host["exchanges"] for host in guests) / decode["tokens"]
        sample["bytes for each token"] = sum(h["sent_bytes"] + h["received_bytes"] for h in guests) / decode["tokens"]
        sample["a guest's peak MiB"] = max(host["peak_bytes"] for host in guests) / 2**20
    return sample | {"peak MiB": report["memory"]["peak_bytes"] / 2**20, "hit rate": decode["cache"]["hit_rate"]}


def longest_pause(entry: Entry) -> Sample:
    with subprocess.Popen(entry.command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, bufsize=0) as process:
        assert process.stdout
        times = []
        while process.stdout.read(4096):
            times.append(time.perf_counter())
            if len(times) == 10:
                lists = Path(f"/proc/{process.pid}/task").glob("*/children")
                os.kill(int("".join(path.read_text() for path in lists).split()[0]), signal.SIGKILL)
    if process.returncode or len(times) < 20:
        raise BenchmarkError("the run did not go on after the kill")
    return {"longest pause s": max(after - before for before, after in zip(times[9:], times[10:], strict=False))}


def plan(args: argparse.Namespace, stack: contextlib.ExitStack, name: str) -> Part:
    def entry(title: str, *command: object) -> Entry:
        return Entry(title, "moerun", [str(word) for word in command])

    bench = [args.moerun, "bench", args.model, "-n", args.generate, "-r", 1, "--no-limits", "--profile", "--json"]
    cpus = sorted(os.sched_getaffinity(0))
    first, second = (["taskset", "-c", cpu, *bench] for cpu in (cpus[0], cpus[-1]))
    both = ["taskset", "-c", f"{cpus[0]},{cpus[-1]}", *bench]
    if name == "nodes":
        node = json.loads(execute([args.moerun, "plan", args.model, "--json"]).output)["trunk"][0]["cpus"]
        return [entry("all nodes", *bench), entry("one node", "taskset", "-c", ",".join(map(str, node)), *bench)], speeds
    if name == "cores":
        return [entry("two workers", *both, "--workers", 2), entry("one worker", *first)], speeds
    if name == "crowd":
        return [
            entry(BESIDE, *bench),
            entry("fourfold threads", *bench, "-t", 4 * len(cpus)),
            entry("alone", *bench),
        ], speeds
    if name == "recovery":
        return [entry("moerun", args.moerun, args.model, "--raw", "-p", "a", "-n", 60, "--ignore-eos")], longest_pause
    if name == "ranks":
        mpirun, _ = stack.enter_context(network(2))
        return [entry("two hosts", *mpirun, "-np", 1, *first, ":", "-np", 1, *second), entry("one host", *both)], speeds
    mpirun, _ = stack.enter_context(network(3))
    capped = [*bench, "-p", 0, "--mem-budget", args.budget]
    return [entry("three hosts", *mpirun, "-np", 3, *capped), entry("one host", *capped)], speeds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=os.path.abspath)
    parser.add_argument("--moerun", type=os.path.abspath, default="build/moerun", metavar="PATH")
    parser.add_argument(
        "--parts", nargs="+", choices=["nodes", "cores", "crowd", "recovery", "ranks", "pooled"], default=["nodes"]
    )
    parser.add_argument("--budget", default="2200M", metavar="SIZE", help="default: 2200M")
    parser.add_argument("-n", "--generate", type=int, default=64, help="default: 64")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    for name in args.parts:
        with contextlib.ExitStack() as stack:
            if status := run_parts([name], partial(plan, args, stack), args.rounds):
                return status
    return 0


if __name__ == "__main__":
    sys.exit(main())
