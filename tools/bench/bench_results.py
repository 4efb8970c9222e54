"""What benchmark.py measures, and the file that keeps it."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import median

SPEEDS = ("prefill", "decode")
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
