"""Helpers for the tests that run the whole program."""

import json
import os
import re
import struct
import subprocess
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from make_model import encode

ROOT = Path(__file__).resolve().parents[2]
MOERUN = Path(os.environ.get("MOERUN", ROOT / "build" / "moerun")).resolve()
SAMPLE = ROOT / "models" / "sample.gguf"

BUILD_OPTIONS = "".join(path.read_text() for path in MOERUN.parent.glob("CMakeCache.txt"))
THREADS_SANITIZED = "MOE_SANITIZE_THREADS:BOOL=ON" in BUILD_OPTIONS
SANITIZED = THREADS_SANITIZED or "MOE_SANITIZE:BOOL=ON" in BUILD_OPTIONS

Result = subprocess.CompletedProcess[bytes]


def run(
    *args: object, stdin: bytes = b"", timeout: float = 60, program: Sequence[object] = (MOERUN,), **options: Any
) -> Result:
    """Runs moerun and captures its output as bytes. `options` go to subprocess.run."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    return subprocess.run([*map(str, (*program, *args))], input=stdin, timeout=timeout, **options)


def run_ok(*args: object, **options: Any) -> bytes:
    """The standard output of a run that must succeed."""
    result = run(*args, **options)
    assert result.returncode == 0, result.stderr.decode(errors="replace")
    return result.stdout


def run_json(*args: object, **options: Any) -> Any:
    return json.loads(run_ok(*args, **options).decode())


def assert_error(result: Result, code: int, *phrases: object) -> None:
    """Checks for this exit code, no output, and exactly one line on stderr that holds every phrase."""
    message = result.stderr.decode(errors="replace")
    assert result.returncode == code, message
    assert not result.stdout
    assert message.startswith("moerun: ") and message.endswith("\n") and message.count("\n") == 1, message
    for phrase in phrases:
        assert str(phrase) in message


def least_budget(*args: object, **options: Any) -> int:
    """The smallest --mem-budget for a command, in MiB, as its refusal of a smaller one names it."""
    result = run(*args, "--mem-budget", "1M", **options)
    assert_error(result, 1, "--mem-budget is too small")
    return int(re.search(rb"(\d+)M would work", result.stderr)[1])


def gguf_bytes(
    keys: dict[str, Any] | Sequence[tuple[str, Any]] = (),
    tensors: Iterable[tuple[str, Sequence[int], int, int]] = (),
    data_bytes: int = 0,
    version: int = 3,
) -> bytes:
    """A GGUF file, checked for nothing. A tensor is (name, dims, type id, offset); a value may be (type id, bytes)."""
    pairs, tensors = list(keys.items() if isinstance(keys, dict) else keys), list(tensors)
    out = b"GGUF" + struct.pack("<IQQ", version, len(tensors), len(pairs))
    for key, value in pairs:
        kind, data = value if isinstance(value, tuple) else encode(value)
        out += encode(key)[1] + struct.pack("<I", kind) + data
    for name, dims, kind, offset in tensors:
        out += encode(name)[1] + struct.pack(f"<I{len(dims)}QIQ", len(dims), *dims, kind, offset)
    return out + bytes(-len(out) % 32 + data_bytes if tensors else 0)
