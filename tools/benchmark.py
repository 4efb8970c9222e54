#!/usr/bin/env python3
"""Compare moerun's speed, memory and load time with llama.cpp and ik_llama.cpp.

The programs take turns, on the same number of threads, and each figure is a median over the rounds. A ratio is
moerun's speed over that of the best peer setting in that cell. Tables go to standard output as Markdown, and every
finished case is added to the JSON file at once.

    benchmark.py --moerun build/moerun --llama A/llama-bench --ik B/llama-bench --types Q4_K_M Q8_0 -o results.json
    benchmark.py --moerun build/moerun --ik B/llama-bench --model real.gguf -p 0 -n 64 -d 4096 -o results.json
    benchmark.py --report results.json more.json
"""

import argparse
import contextlib
import itertools
import json
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import median
from typing import NamedTuple, NoReturn

import make_model

SPEEDS = ("prefill", "decode")
# The benchmark shapes take about 5 GB in Q4_K_M. Unquantised, they keep one layer in this many to stay near that.
LAYER_DIVISOR = {"F32": 6, "F16": 3, "BF16": 3}

Sample = dict[str, float]


class BenchmarkError(Exception):
    pass


@dataclass(frozen=True)
class Workload:
    prompt: int
    generate: int
    depth: int
    threads: int
    repeats: int
    kv_type: str

    @property
    def speeds(self) -> list[str]:
        return [speed for speed, tokens in zip(SPEEDS, (self.prompt, self.generate), strict=True) if tokens]


@dataclass
class Entry:
    """One program with one setting, and what it measured in one case."""

    name: str
    program: str  # moerun, llama or ik
    command: list[str]
    repacks: bool = True
    samples: dict[str, list[float]] = field(default_factory=dict)
    dropped: bool = False
    error: str = ""

    def add(self, sample: Sample) -> None:
        for metric, value in sample.items():
            self.samples.setdefault(metric, []).append(value)

    def median(self, metric: str) -> float:
        return median(self.samples[metric])

    def spread(self, metric: str) -> float:
        return (max(self.samples[metric]) - min(self.samples[metric])) / 2 / self.median(metric)


@dataclass
class Case:
    model: str
    file_bytes: int
    workload: Workload
    entries: list[Entry]
    rounds: int
    drop_percent: int
    cpu: str = ""
    layers: int | None = None

    @property
    def contestants(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.program == "moerun"]

    @property
    def peers(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.program != "moerun"]

    @property
    def label(self) -> str:
        w = self.workload
        parts = {
            self.model: True,
            f"{self.layers} layers": self.layers,
            f"p{w.prompt}": w.prompt,
            f"n{w.generate}": w.generate,
            f"d{w.depth}": w.depth,
            f"KV {w.kv_type}": w.kv_type != "f16",
            f"t{w.threads}": True,
        }
        return ", ".join(text for text, shown in parts.items() if shown)

    def best_peer(self, metric: str) -> Entry | None:
        measured = [peer for peer in self.peers if metric in peer.samples]
        if metric in SPEEDS:
            return max((p for p in measured if not p.dropped), key=lambda p: p.median(metric), default=None)
        return min((p for p in measured if p.repacks or metric != "load"), key=lambda p: p.median(metric), default=None)

    def ratio(self, entry: Entry, metric: str) -> float | None:
        """Above 1 where `entry` beats the best peer."""
        best = self.best_peer(metric)
        if best is None or metric not in entry.samples:
            return None
        quotient = entry.median(metric) / best.median(metric)
        return quotient if metric in SPEEDS else 1 / quotient

    def drop_slow_peers(self) -> None:
        for peer in self.peers:
            ratios = [self.ratio(peer, speed) for speed in self.workload.speeds]
            peer.dropped = all(ratio is not None and ratio < 1 - self.drop_percent / 100 for ratio in ratios)


# Running the programs


class Finished(NamedTuple):
    output: str
    seconds: float
    peak_bytes: int


def execute(command: Sequence[object]) -> Finished:
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        start = time.perf_counter()
        process = subprocess.Popen([str(word) for word in command], stdin=subprocess.DEVNULL, stdout=output, stderr=errors)
        try:
            _, status, usage = os.wait4(process.pid, 0)
        except KeyboardInterrupt:
            process.terminate()
            process.wait()
            raise
        seconds = time.perf_counter() - start
        process.returncode = code = os.waitstatus_to_exitcode(status)
        output.seek(0)
        errors.seek(0)
        if code:
            ending = f"exit code {code}" if code > 0 else f"signal {-code}"
            raise BenchmarkError(": ".join([ending, *errors.read().decode(errors="replace").strip().splitlines()[-1:]]))
        return Finished(output.read().decode(errors="replace"), seconds, usage.ru_maxrss * 1024)


def command_line(entry: Entry, model: Path, w: Workload) -> list[object]:
    if entry.program == "moerun":
        tests = ["-p", w.prompt, "-n", w.generate, "-d", w.depth, "-r", w.repeats, "-t", w.threads]
        return [entry.command[0], "bench", model, *tests, "--kv-type", w.kv_type, "--json", *entry.command[1:]]
    if entry.program == "llama":
        # Its warm-up is a whole second prefill. It maps the weights while loading, so the timed run pays no faults for them.
        tests = ["-p", w.prompt, "-n", w.generate, "-d", w.depth, "--no-warmup"]
    elif w.depth:
        # ik_llama.cpp has no -d. Its -gp times decode after a prompt; prefill at depth is the difference of two prompts.
        tests = ["-p", f"{w.depth},{w.depth + w.prompt}" if w.prompt else 0, "-n", 0]
        tests += ["-gp", f"{w.depth},{w.generate}"] if w.generate else []
    else:
        tests = ["-p", w.prompt, "-n", w.generate]
    cache = ["-fa", 1, "-ctk", w.kv_type, "-ctv", w.kv_type]
    return [*entry.command, "-m", model, *tests, "-r", w.repeats, "-t", w.threads, *cache, "-o", "json"]


def parse_moerun(run: Finished, w: Workload) -> Sample:
    report = json.loads(run.output)
    sample = {speed: float(report[f"{speed}_tok_s"]) for speed in w.speeds}
    limits = {name: value for name, value in report.get("limits", {}).items() if value}
    return sample | limits | {"peak_bytes": report["memory"]["peak_bytes"]}


def parse_peer(run: Finished, w: Workload, program: str) -> Sample:
    # ik_llama.cpp prints notices on standard output too.
    tests, _ = json.JSONDecoder().raw_decode(run.output, run.output.index("["))
    speed = {(test["n_prompt"], test["n_gen"]): median(test["samples_ts"]) for test in tests}
    ik_depth = w.depth if program == "ik" else 0
    sample: Sample = {"peak_bytes": run.peak_bytes}
    if w.generate:
        sample["decode"] = speed[ik_depth, w.generate]
    if w.prompt:
        total = ik_depth + w.prompt
        seconds = total / speed[total, 0] - (ik_depth / speed[ik_depth, 0] if ik_depth else 0)
        if seconds > 0:  # noise can swallow a short prompt's share of a deep one
            sample["prefill"] = w.prompt / seconds
    return sample


def measure_speed(entry: Entry, model: Path, workload: Workload) -> Sample:
    run = execute(command_line(entry, model, workload))
    try:
        return parse_moerun(run, workload) if entry.program == "moerun" else parse_peer(run, workload, entry.program)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise BenchmarkError(f"unexpected output ({error!r})") from error


def measure_load(entry: Entry, model: Path, workload: Workload) -> Sample:
    one_token = Workload(1, 0, 0, workload.threads, 1, workload.kv_type)
    nothing_else = {"moerun": ["--no-limits"], "llama": [], "ik": ["-w", "0"]}[entry.program]
    return {"load": execute(command_line(entry, model, one_token) + nothing_else).seconds}


def run_round(
    case: Case, model: Path, number: int, entries: list[Entry], measure: Callable[[Entry, Path, Workload], Sample]
) -> None:
    """The order rotates with `number`, so that no program always runs first."""
    entries = [entry for entry in entries if not entry.error]
    for turn in range(len(entries)):
        entry = entries[(number + turn) % len(entries)]
        try:
            sample = measure(entry, model, case.workload)
        except BenchmarkError as error:
            outcome = entry.error = str(error).replace(str(model), model.name)
        else:
            entry.add(sample)
            outcome = ", ".join(f"{metric} {sample[metric]:.2f}" for metric in (*SPEEDS, "load") if metric in sample)
        print(f"{case.model}, round {number + 1}, {entry.name}: {outcome}", file=sys.stderr)


def warm_page_cache(model: Path) -> None:
    with model.open("rb", buffering=0) as file:
        with contextlib.suppress(OSError):  # read-only file systems refuse
            os.fsync(file.fileno())  # or the write-back of a new file would compete with the first round
        buffer = bytearray(1 << 20)
        while file.readinto(buffer):
            pass


def run_case(case: Case, model: Path, load: bool) -> None:
    warm_page_cache(model)
    for number in range(case.rounds):
        run_round(case, model, number, [entry for entry in case.entries if not entry.dropped], measure_speed)
        if number == 0 and case.rounds > 1:
            case.drop_slow_peers()
    for number in range(case.rounds if load else 0):
        run_round(case, model, number, case.entries, measure_load)


def list_entries(args: argparse.Namespace) -> list[Entry]:
    entries = []
    for isa, workers in itertools.product(args.isa or [None], args.workers or [None]):
        flags = (["--isa", isa] if isa else []) + (["--workers", str(workers)] if workers else [])
        flags += shlex.split(args.moerun_args)
        entries.append(Entry(" ".join(["moerun", *flags]), "moerun", [args.moerun, *flags]))
    for size in args.ubatch or ([512, 2048] if args.prompt > 512 else [512]):
        suffix, flags = "" if size == 512 else f" -ub {size}", ["-ub", str(size), "-b", str(max(size, 2048))]
        if args.llama:
            entries.append(Entry(f"llama.cpp{suffix}", "llama", [args.llama, *flags]))
        if args.ik:
            entries.append(Entry(f"ik{suffix}", "ik", [args.ik, *flags], repacks=False))
            entries.append(Entry(f"ik -rtr 1{suffix}", "ik", [args.ik, *flags, "-rtr", "1"]))
    return entries


@contextlib.contextmanager
def generated_model(args: argparse.Namespace, kind: str, layers: int) -> Iterator[Path]:
    """A file that was already there is never deleted."""
    path = args.models / f"{args.shape}-{kind}-{layers}.gguf"
    if path.exists():
        yield path
        return
    args.models.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=args.models) as scratch:
        made = Path(scratch) / path.name
        # In a process of its own, because a child's ru_maxrss starts from its parent's.
        execute([sys.executable, make_model.__file__, args.shape, made, "--type", kind, "--set", f"layers={layers}"])
        if args.keep:
            yield made.replace(path)
        else:
            with cache_home(scratch):
                yield made


@contextlib.contextmanager
def cache_home(folder: str) -> Iterator[None]:
    """Sends moerun's repacked weights to `folder`, so that they do not outlive a temporary model."""
    before = os.environ.get("XDG_CACHE_HOME")
    os.environ["XDG_CACHE_HOME"] = os.path.abspath(folder)
    try:
        yield
    finally:
        del os.environ["XDG_CACHE_HOME"]
        if before is not None:
            os.environ["XDG_CACHE_HOME"] = before


def cpu_name() -> str:
    names = (line for line in Path("/proc/cpuinfo").read_text().splitlines() if line.startswith("model name"))
    return next(names, "").partition(":")[2].strip() or platform.machine()


def run_cases(args: argparse.Namespace) -> Iterator[Case]:
    workload = Workload(args.prompt, args.generate, args.depth, args.threads, args.inner_repeats, args.kv_type)

    def measured(name: str, model: Path, layers: int | None) -> Case:
        size = model.stat().st_size
        case = Case(name, size, workload, list_entries(args), args.rounds, args.drop_behind, cpu_name(), layers)
        run_case(case, model, args.load)
        return case

    for model in args.model:
        yield measured(model.stem, model, None)
    for kind in args.types:
        layers = args.layers or max(1, make_model.SHAPES[args.shape].layers // LAYER_DIVISOR.get(kind, 1))
        with generated_model(args, kind, layers) as model:
            yield measured(kind if args.shape == "bench-qwen3" else f"{args.shape} {kind}", model, layers)


# Results


def load_cases(paths: Iterable[Path]) -> list[Case]:
    cases = []
    for path in paths:
        try:
            for raw in json.loads(path.read_bytes()):
                nested = {"workload": Workload(**raw["workload"]), "entries": [Entry(**entry) for entry in raw["entries"]]}
                cases.append(Case(**raw | nested))
        except (ValueError, KeyError, TypeError) as error:
            raise BenchmarkError(f"{path}: not a results file of benchmark.py") from error
    return cases


def append_cases(path: Path, cases: list[Case]) -> None:
    earlier = load_cases([path]) if path.exists() else []
    partial = path.with_name(path.name + ".partial")
    partial.write_text("[\n" + ",\n".join(json.dumps(asdict(case)) for case in earlier + cases) + "\n]\n")
    partial.replace(path)


def figure(entry: Entry, metric: str) -> str:
    if metric not in entry.samples:
        return "failed" if entry.error else "-"
    value = f"{entry.median(metric):.{2 if metric == 'load' else 1}f}"
    return f"{value} ±{entry.spread(metric):.0%}" if len(entry.samples[metric]) > 1 else value


def comparison(case: Case, entry: Entry, metric: str) -> list[str]:
    if metric not in case.workload.speeds and not any(metric in other.samples for other in case.entries):
        return ["-"] * 3
    best, ratio = case.best_peer(metric), case.ratio(entry, metric)
    peer = f"{figure(best, metric)} ({best.name})" if best else "absent"
    return [figure(entry, metric), peer, "-" if ratio is None else f"**{ratio:.2f}**"]


def speed_row(case: Case, entry: Entry) -> list[str]:
    share = f"{entry.median('decode_bandwidth_share'):.0%}" if "decode_bandwidth_share" in entry.samples else "-"
    return [*comparison(case, entry, "prefill"), *comparison(case, entry, "decode"), share]


def memory_row(case: Case, entry: Entry) -> list[str]:
    def over_file(entries: list[Entry]) -> str:
        peaks = [each.median("peak_bytes") for each in entries if "peak_bytes" in each.samples]
        return f"{min(peaks) / case.file_bytes:.2f}" if peaks else "absent"

    peers = [over_file([peer for peer in case.peers if peer.program == program]) for program in ("llama", "ik")]
    return [f"{case.file_bytes / 1e9:.2f}", over_file([entry]), *peers]


def load_row(case: Case, entry: Entry) -> list[str]:
    plain = [peer for peer in case.peers if not peer.repacks and "load" in peer.samples]
    return [*comparison(case, entry, "load"), figure(plain[0], "load") if plain else "absent"]


def table(cases: list[Case], headings: list[str], row: Callable[[Case, Entry], list[str]]) -> str:
    rows = [["Case", "Program", *headings], ["---"] * (2 + len(headings))]
    rows += [[case.label, entry.name, *row(case, entry)] for case in cases for entry in case.contestants]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in rows)


def notes(case: Case) -> Iterator[str]:
    for entry in case.entries:
        if entry.error:
            yield f"{entry.name} {'failed' if entry.samples or entry.program == 'moerun' else 'is absent'} ({entry.error})"
    if dropped := ", ".join(peer.name for peer in case.peers if peer.dropped):
        yield f"dropped after round 1, over {case.drop_percent}% behind the best peer in every cell: {dropped}"
    if case.workload.depth and case.workload.prompt and any(peer.program == "ik" for peer in case.peers):
        yield "ik's prefill at depth comes from the difference in time of two prompts"


def report(cases: list[Case]) -> str:
    rounds = " or ".join(map(str, sorted({case.rounds for case in cases})))
    cpus = ", ".join(sorted({case.cpu for case in cases}))
    speed_headings = ["Prefill", "Best peer", "Ratio", "Decode", "Best peer", "Ratio", "Bandwidth used"]
    parts = [
        f"{cpus}. Tokens per second, medians of {rounds} rounds, ± half the range."
        " A ratio above 1 favours moerun. p: prompt tokens, n: generated tokens, d: depth, t: threads.",
        table(cases, speed_headings, speed_row),
        "Peak memory over file size, for each peer at its leanest setting.",
        table(cases, ["File, GB", "Peak", "llama.cpp", "ik"], memory_row),
    ]
    if timed := [case for case in cases if any("load" in entry.samples for entry in case.entries)]:
        parts.append("Seconds to load and evaluate one token, with a warm page cache.")
        parts.append(table(timed, ["Load", "Best peer, repacking on", "Ratio", "ik, repacking off"], load_row))
    parts.append("\n".join(f"- {case.label}: {note}" for case in cases for note in notes(case)))
    return "\n\n".join(filter(None, parts))


# Command line


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}\n")


def at_least(least: int) -> Callable[[str], int]:
    def integer(text: str) -> int:
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"must be at least {least}")
        return int(text)

    return integer


def parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = Parser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add, count, positive = parser.add_argument, at_least(0), at_least(1)
    formats = ["Q4_K_M", *make_model.FORMATS]
    add("--moerun", metavar="PATH")
    add("--llama", metavar="PATH", help="llama.cpp's llama-bench")
    add("--ik", metavar="PATH", help="ik_llama.cpp's llama-bench")
    add("--model", nargs="+", type=Path, default=[], metavar="FILE", help="GGUF files to measure")
    add("--types", nargs="+", choices=[*formats, "all"], default=[], metavar="TYPE", help="formats to generate, or all")
    add("--shape", choices=make_model.SHAPES, default="bench-qwen3", metavar="NAME", help="default: bench-qwen3")
    add("--layers", type=positive, help="default: the shape's; a third of that for F16 and BF16, a sixth for F32")
    add("--models", type=Path, default=Path("build/models"), metavar="DIR", help="default: build/models")
    add("--keep", action="store_true", help="keep the generated models")
    add("-p", "--prompt", type=count, default=512, help="tokens of prefill (default: 512)")
    add("-n", "--generate", type=count, default=128, help="tokens of decode (default: 128)")
    add("-d", "--depth", type=count, default=0, help="tokens of context before both (default: 0)")
    add("-t", "--threads", type=positive, default=len(os.sched_getaffinity(0)), help="default: every usable CPU")
    add("--rounds", type=positive, default=5, help="default: 5")
    add("--inner-repeats", type=positive, default=1, help="repetitions within each process (default: 1)")
    add("--drop-behind", type=count, default=25, metavar="PERCENT", help="default: 25; 100 keeps every peer setting")
    add("--ubatch", nargs="+", type=positive, help="the peers' -ub values (default: 512, and 2048 for a longer prompt)")
    add("--isa", nargs="+", help="each is a contestant")
    add("--workers", nargs="+", type=positive, help="each is a contestant")
    add("--moerun-args", default="", metavar="FLAGS", help="more flags for moerun, as in --moerun-args='-b 256'")
    add("--kv-type", choices=["f16", "q8_0"], default="f16")
    add("--load", action="store_true", help="also time a process that loads and evaluates one token")
    add("-o", "--output", type=Path, default=Path("benchmark.json"), help="appended to (default: benchmark.json)")
    add("--report", nargs="+", type=Path, metavar="JSON", help="only print the tables of saved results")
    args = parser.parse_args(argv)
    if args.report:
        return args
    if not args.moerun or not (args.types or args.model):
        parser.error("give --moerun and one of --types and --model, or else --report")
    if not args.prompt and not args.generate:
        parser.error("-p and -n are both 0, which leaves nothing to measure")
    for program in filter(None, (args.moerun, args.llama, args.ik)):
        if not shutil.which(program):
            parser.error(f"{program}: not an executable program")
    for model in args.model:
        if not model.is_file():
            parser.error(f"{model}: no such file")
    if "all" in args.types:
        args.types = formats
    return args


def main(argv: Sequence[str] | None = None) -> int:
    args = parse_arguments(argv)
    cases, status = [], 0
    try:
        if args.report:
            cases = load_cases(args.report)
            if not cases:
                raise BenchmarkError(f"{args.report[0]}: holds no results")
        else:
            append_cases(args.output, [])  # an unusable file shows now, not after the first case
            for case in run_cases(args):
                append_cases(args.output, [case])
                cases.append(case)
            if failed := [case.model for case in cases if any(entry.error for entry in case.contestants)]:
                raise BenchmarkError(f"moerun failed on {', '.join(failed)}")
    except (BenchmarkError, OSError) as error:
        print(f"benchmark.py: {error}", file=sys.stderr)
        status = 1
    except KeyboardInterrupt:
        print(f"benchmark.py: interrupted; the finished cases are in {args.output}", file=sys.stderr)
        status = 130
    if cases:
        print(report(cases))
    return status


if __name__ == "__main__":
    sys.exit(main())
