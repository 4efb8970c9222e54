"""Runs programs under a limit, in a temporary child of this process's own cgroup (version 1 or 2)."""

import contextlib
import itertools
import os
import signal
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

NUMBERS = itertools.count()


@contextlib.contextmanager
def limited(controller: str, version1: Mapping[str, object], version2: Mapping[str, object]) -> Iterator[list[str]]:
    """Gives words to put before a command. Raises OSError where no cgroup can be made. Kills what is left at the end."""
    lines = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    own = [(f"{controller}{path}", version1) for _, names, path in lines if controller in names.split(",")]
    parent, settings = (own or [(lines[-1][2], version2)])[0]
    folder = Path(f"/sys/fs/cgroup/{parent}/moerun-{os.getpid()}-{next(NUMBERS)}")
    folder.mkdir()
    try:
        for name, value in settings.items():
            (folder / name).write_text(str(value))
        yield ["sh", "-c", 'echo $$ > "$0" && exec "$@"', str(folder / "cgroup.procs")]
    finally:
        while members := (folder / "cgroup.procs").read_text().split():
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(members[0]), signal.SIGKILL)
            time.sleep(0.01)
        folder.rmdir()


def memory_limited(size: int) -> contextlib.AbstractContextManager[list[str]]:
    return limited("memory", {"memory.limit_in_bytes": size}, {"memory.max": size})
