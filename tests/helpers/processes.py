"""Finds and waits for the processes of a run."""

import contextlib
import time
from collections.abc import Callable
from pathlib import Path


def members(group: int) -> list[int]:
    """The live processes of a process group."""
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            state, _, process_group = stat.read_text().rpartition(")")[2].split()[:3]
            if int(process_group) == group and state != "Z":
                found.append(int(stat.parent.name))
    return found


def workers_of(pid: int) -> list[int]:
    """Of a coordinator that leads its process group."""
    return [member for member in members(pid) if member != pid]


def wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def segment_bytes(pid: int, name: str = "moerun-") -> int:
    """What the coordinator's shared segments hold, as the kernel counts it."""
    found = 0
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(OSError):
            found += link.stat().st_blocks * 512 if f"memfd:{name}" in str(link.readlink()) else 0
    return found


def is_stopped(pid: int) -> bool:
    """Whether a stop signal has reached every thread."""
    return all(stat.read_text().rpartition(")")[2].split()[0] == "T" for stat in Path(f"/proc/{pid}/task").glob("*/stat"))
