"""Runs the programs of a measurement alternately, and prints the medians as rows of a Markdown table."""

import sys
from collections.abc import Callable, Iterable

from bench_results import BenchmarkError, Entry, Sample
from served import ServerError

Part = tuple[list[Entry], Callable[[Entry], Sample]]


def alternate(name: str, part: Part, rounds: int) -> None:
    """The order rotates, so that no program always runs first. One that fails is left out from then on."""
    entries, measure = part
    for number in range(rounds):
        for entry in entries[number % len(entries) :] + entries[: number % len(entries)]:
            if not entry.error:
                print(f"{name}, round {number + 1}: {entry.name}", file=sys.stderr)
                try:
                    entry.add(measure(entry))
                except (BenchmarkError, ServerError, OSError) as error:
                    entry.error = " ".join(str(error).split())


def print_rows(name: str, entries: list[Entry]) -> None:
    """If the first entry is moerun, its speeds are compared with the best of the others."""
    for entry in entries:
        if entry.error:
            print(f"| {name} | {entry.name} | failed: {entry.error} | | |")
        for metric in entry.samples:
            others = [other.median(metric) for other in entries[1:] if metric in other.samples]
            has_ratio = entry is entries[0] and entry.program == "moerun" and others and metric.endswith("tok/s")
            ratio = f"{entry.median(metric) / max(others):.2f}" if has_ratio else ""
            spread = f" ± {entry.spread(metric):.0%}" if entry.median(metric) else ""
            print(f"| {name} | {entry.name} | {metric} | {entry.median(metric):.5g}{spread} | {ratio} |", flush=True)


def run_parts(names: Iterable[str], plan: Callable[[str], Part], rounds: int) -> int:
    """Gives the exit code: 1 if moerun failed anywhere."""
    print("| Part | Program | Figure | Median | Ratio to the best other |\n| --- | --- | --- | --- | --- |", flush=True)
    failed = False
    for name in names:
        part = plan(name)
        alternate(name, part, rounds)
        print_rows(name, part[0])
        failed |= any(entry.error and entry.program == "moerun" for entry in part[0])
    return int(failed)
