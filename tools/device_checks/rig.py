"""What a check works with: the programs of a build, a device, and a folder of its own."""

import json
import random
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import make_model
from served import Server

TIMEOUT_S = 300
Flags = Sequence[object]
Result = subprocess.CompletedProcess[bytes]


class Unavailable(Exception):
    """This build or machine lacks something that the check needs."""


def random_ids(count: int, distinct: int = 1024) -> list[int]:
    return random.Random(count).choices(range(distinct), k=count)


def error_line(result: Result) -> str:
    """Of a run that must have failed, with one line and no output."""
    message = result.stderr.decode()
    assert result.returncode == 1 and not result.stdout and message.count("\n") == 1, result
    return message


@dataclass(frozen=True)
class Rig:
    build: Path
    device: str
    folder: Path
    granite: Path | None = None
    launcher: Flags = ()  # words before moerun
    program: str = "moerun"  # within the build

    def part(self, name: str) -> Path:
        if not (self.build / name).exists():
            raise Unavailable(f"the build has no {name}")
        return self.build / name

    def under(self, *launcher: object) -> "Rig":
        return replace(self, launcher=launcher)

    def model(self, shape: str = "qwen3moe", quant: str | None = None, **fields: Any) -> Path:
        path = self.folder / f"{shape}.gguf"
        quant = quant or ("MXFP4" if shape == "gpt-oss" else "Q4_K_M")
        with path.open("wb") as out:
            make_model.write(out, make_model.Model(replace(make_model.SHAPES[shape], **fields), quant), 0)
        return path

    def command(self, *args: object) -> list[str]:
        """On the device, unless `args` name another. Checks run side by side, so each keeps to little of the machine."""
        shared = ["--device", self.device, "--gpu-budget", "2G", "-t", 2, "--cache-dir", self.folder]
        return [*map(str, (*self.launcher, self.build / self.program, *shared, *args))]

    def run(self, *args: object) -> Result:
        return subprocess.run(self.command(*args), stdin=subprocess.DEVNULL, capture_output=True, timeout=TIMEOUT_S)

    def json(self, *args: object) -> Any:
        result = self.run(*args, "--json")
        assert result.returncode == 0, result.stderr.decode(errors="replace")
        return json.loads(result.stdout)

    def serve(self, *args: object) -> Server:
        return Server(self.command("serve", *args), timeout=TIMEOUT_S)

    def plan(self, model: Path, *flags: object) -> Any:
        return self.json("plan", model, *flags)["device_plan"]

    def logits_command(self, model: Path, ids: list[int]) -> list[object]:
        (self.folder / "ids").write_text(" ".join(map(str, ids)))
        return ["logits", model, "--tokens", self.folder / "ids", "-o", self.folder / "logits"]

    def logits(self, model: Path, ids: list[int], *flags: object) -> tuple[bytes, Any]:
        """The rows, and what --json says."""
        report = self.json(*self.logits_command(model, ids), *flags)
        return (self.folder / "logits").read_bytes(), report

    def same_logits(self, model: Path, ids: list[int], *variants: Flags, both: Flags = ()) -> Any:
        """Compares each variant with the CPU. Returns the profile of the last, if it asked for one."""
        want, _ = self.under().logits(model, ids, *both, "--device", "cpu")
        row = len(want) // len(ids)
        assert row > 0
        for flags in variants:
            got, report = self.logits(model, ids, *both, *flags)
            wrong = [i for i in range(len(ids)) if got[i * row : (i + 1) * row] != want[i * row : (i + 1) * row]]
            assert not wrong, f"with {list(flags)}, {len(wrong)} rows differ from the CPU's, from row {wrong[0]} on"
        return report.get("profile", {}).get("prefill")


Check = Callable[[Rig], None]
