#!/usr/bin/env python3
"""Check that a device gives the CPU's results, byte for byte. Needs numpy and a build, and no network.

    check_device.py build --device cuda
    check_device.py build --device opencl --granite granite.gguf --only 'granite|server'

Besides moerun, it uses the build's tests/device_kernels, tests/libfaulty_device.so and moerun_mpi.so. It names each
check that it must skip for lack of one.
"""

import argparse
import multiprocessing
import os
import re
import sys
import tempfile
import time
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parent / "bench"))

from device_checks import CHECKS  # noqa: E402
from device_checks.rig import Rig, Unavailable  # noqa: E402


def take_two_cpus(numbers: "multiprocessing.SimpleQueue[int]") -> None:
    """moerun pins its threads to the first CPUs that it may use, so checks that run at once need different ones."""
    cpus, number = sorted(os.sched_getaffinity(0)), numbers.get()
    os.sched_setaffinity(0, {cpus[(2 * number + i) % len(cpus)] for i in range(2)})


def attempt(name: str, args: argparse.Namespace) -> tuple[str, str]:
    """The outcome, and a line or more about it."""
    start, outcome, detail = time.monotonic(), "passed", ""
    with tempfile.TemporaryDirectory() as folder:
        try:
            CHECKS[name](Rig(args.build.resolve(), args.device, Path(folder), args.granite))
        except Unavailable as reason:
            outcome, detail = "skipped", f": {reason}"
        except Exception:
            outcome, detail = "failed", "\n" + traceback.format_exc(-2)[-1500:]
    return outcome, f"{outcome:8}{time.monotonic() - start:6.1f} s  {name}{detail}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("build", type=Path, help="the folder that holds moerun")
    parser.add_argument("--device", required=True, type=str.lower, help="cuda[:N] or opencl[:N]")
    parser.add_argument("--granite", type=Path, help="a GGUF file of Granite 3.1 1B-A400M")
    parser.add_argument("--only", default="", help="a regular expression for the names of the checks to run")
    parser.add_argument("-j", "--jobs", type=int, default=max(1, len(os.sched_getaffinity(0)) // 2), help="checks at once")
    args = parser.parse_args()
    names = [name for name in CHECKS if re.search(args.only, name)]
    if not names:
        parser.error(f"--only matches none of {', '.join(CHECKS)}")
    if not re.fullmatch(r"(cuda|opencl)(:\d+)?", args.device):
        parser.error("--device must be cuda[:N] or opencl[:N]")
    if not 1 <= args.jobs <= 256:
        parser.error("--jobs must be from 1 to 256")
    if not __debug__:
        parser.error("the checks are assertions, which -O turns off")

    start, outcomes = time.monotonic(), Counter({"passed": 0, "failed": 0, "skipped": 0})
    numbers: multiprocessing.SimpleQueue[int] = multiprocessing.SimpleQueue()
    for number in range(args.jobs):
        numbers.put(number)
    with ProcessPoolExecutor(args.jobs, initializer=take_two_cpus, initargs=(numbers,)) as pool:
        for job in as_completed([pool.submit(attempt, name, args) for name in names]):
            outcome, line = job.result()
            outcomes[outcome] += 1
            print(line, flush=True)
    print(f"{args.device}: {', '.join(f'{n} {what}' for what, n in outcomes.items())} in {time.monotonic() - start:.0f} s")
    return int(outcomes["failed"] > 0)


if __name__ == "__main__":
    sys.exit(main())
