#!/usr/bin/env python3
"""Count how evenly moerun shares a pass among the cores of machines that are only described. Nothing is timed.

    count_work.py
    count_work.py --models qwen3 --machines 'pack:2 l3:12 core:8 pu:1' --phases

The figure is the critical path, in multiply-adds, over an even split of what one core alone would do. The tasks are
those of a real run; counter/simulation.h says how they are claimed, and counter/costs.c what each costs.
A model has its real widths, experts and vocabulary. Only --layers of its middle layers are run, and stand for the rest.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from make_model import FORMATS, Model, Shape, write

PREFILL = 512
# Decode is the mean over these places in a chunk of the KV cache, since the last chunk's length changes the split.
DECODE_OFFSETS = (16, 48, 80, 112)
ONE_CORE = "core:1 pu:1"
MACHINES = [
    "pack:1 [numa] l3:8 core:8 pu:1",
    "pack:2 [numa] l3:8 core:8 pu:1",
    "pack:2 group:4 [numa] l3:2 core:8 pu:1",
    "pack:2 [numa] l3:16 core:8 pu:1",
]


@dataclass(frozen=True)
class Subject:
    shape: Shape
    leading: int  # layers that the first stands for


SUBJECTS = {
    "qwen3": Subject(Shape("qwen3moe", 48, 2048, 32, 4, 128, 128, 8, 768, 151936), 1),
    "deepseek": Subject(Shape("deepseek2", 61, 7168, 128, 1, 128, 256, 8, 2048, 129280, q_rank=1536, groups=8), 3),
}
DEEPSEEK_DENSE_FFN = 18432


class FullWidth(Model):
    def mlp(self, suffix: str, width: int, *count: int, bias: bool = False) -> None:
        super().mlp(suffix, width if suffix else DEEPSEEK_DENSE_FFN, *count, bias=bias)


@dataclass
class Count:
    path: Counter[str]  # by phase
    fork_joins: int  # these two in a middle layer
    barriers: int


def write_hollow(path: Path, shape: Shape) -> None:
    """A sparse file, whose weights are zeros that take no room."""
    model = FullWidth(shape, "Q4_K")
    with path.open("wb") as out:
        write(out, model, 0, {tensor.name: b"" for tensor in model.tensors})
        out.truncate(out.tell() + sum(tensor.blocks * FORMATS[tensor.type].size + 32 for tensor in model.tensors))


def count(program: str, file: Path, subject: Subject, layers: int, machine: str, depth: int) -> dict[str, Count]:
    passes = [(depth, PREFILL), *((depth + offset, 1) for offset in DECODE_OFFSETS)]
    command = [program, str(file), *(str(number) for one in passes for number in one)]
    output = subprocess.check_output(command, env=os.environ | {"HWLOC_SYNTHETIC": machine}, text=True)
    parts = [json.loads(line) for line in output.splitlines()]
    middle = (subject.shape.layers - subject.leading - 1) / layers
    weights = [1, subject.leading, *[middle] * layers, 1, 1]  # the embedding, the layers, the output

    def add_up(some: list[dict], repeats: int) -> Count:
        path: Counter[str] = Counter()
        for part, weight in zip(some, weights * repeats, strict=True):
            path.update({phase: round(macs * weight / repeats) for phase, macs in part["path"].items() if macs})
        return Count(path, some[2]["fork_joins"], some[2]["barriers"])

    return {"prefill": add_up(parts[: len(weights)], 1), "decode": add_up(parts[len(weights) :], len(DECODE_OFFSETS))}


def cores_of(machine: str) -> int:
    cores = 1
    for level in machine.split():
        if ":" in level and not level.startswith("pu:"):
            cores *= int(level.split(":")[1])
    return cores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--program", default="build/tools/bench/counter/count_work", metavar="PATH")
    parser.add_argument("--models", nargs="+", choices=SUBJECTS, default=list(SUBJECTS))
    parser.add_argument("--machines", nargs="+", default=MACHINES, metavar="HWLOC_SYNTHETIC")
    parser.add_argument("--depth", type=int, default=4096, help="default: 4096")
    parser.add_argument("--layers", type=int, default=4, help="default: 4")
    parser.add_argument("--phases", action="store_true", help="show what each phase adds to the figure")
    parser.add_argument("--json", action="store_true", help="print an object for each row")
    args = parser.parse_args()
    if not args.json:
        print(f"{'model':9} {'pass':8} {'cores':>5} {'path':>6} {'fork-joins':>10} {'barriers':>8}  machine")
    for name in args.models:
        subject = SUBJECTS[name]
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "hollow.gguf")
            write_hollow(file, replace(subject.shape, layers=args.layers + 2))
            alone, *counts = (count(args.program, file, subject, args.layers, machine, args.depth)
                              for machine in [ONE_CORE, *args.machines])  # fmt: skip
        for kind, whole in alone.items():
            for machine, shared in zip(args.machines, (both[kind] for both in counts), strict=True):
                cores = cores_of(machine)
                even = whole.path.total() / cores
                ratio = shared.path.total() / even
                if args.json:
                    print(json.dumps({"model": name, "pass": kind, "machine": machine, "path": ratio, "even_macs": even,
                                      "fork_joins": shared.fork_joins, "barriers": shared.barriers}))  # fmt: skip
                    continue
                print(f"{name:9} {kind:8} {cores:5} {ratio:6.2f} {shared.fork_joins:10} {shared.barriers:8}  {machine}")
                if args.phases:
                    excess = {phase: (macs - whole.path[phase] / cores) / even for phase, macs in shared.path.items()}
                    print("    " + ", ".join(f"{phase} {more:+.3f}" for phase, more in excess.items()))


if __name__ == "__main__":
    main()
