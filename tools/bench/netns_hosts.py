#!/usr/bin/env python3
"""Run an MPI job on "hosts" that are network namespaces of this machine, joined by a bridge. Needs root and iproute2.

The arguments go to mpirun, which starts one rank on each host and allows only TCP between them.

    netns_hosts.py 3 -np 3 build/moerun bench model.gguf
    netns_hosts.py 2 -np 1 taskset -c 0 build/moerun bench m.gguf : -np 1 taskset -c 1 build/moerun bench m.gguf
"""

import contextlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

SUBNET = "10.213.0"

# Stands in for ssh. Open MPI tells hosts apart by name, so each gets its own.
AGENT = """#!/bin/sh
number=${{1##*.}}
shift
exec ip netns exec {prefix}$number unshare -u sh -c "hostname host$number && $*"
"""


def ip(namespace: str, command: str) -> None:
    subprocess.run(["ip", "-n", namespace, *command.split()], check=True)


@contextlib.contextmanager
def network(hosts: int) -> Iterator[tuple[list[str], list[str]]]:
    """Gives the start of an mpirun command, and each host's namespace. The launcher sits on the bridge, in one more."""
    prefix = f"moerun-{os.getpid()}-"
    hub, *names = (f"{prefix}{number}" for number in range(hosts + 1))
    with contextlib.ExitStack() as undo:
        for name in (hub, *names):
            subprocess.run(["ip", "netns", "add", name], check=True)
            undo.callback(subprocess.run, ["ip", "netns", "delete", name])
            ip(name, "link set lo up")
        ip(hub, "link add bridge0 up type bridge")
        ip(hub, f"address add {SUBNET}.254/24 dev bridge0")
        for number, name in enumerate(names, 1):
            ip(hub, f"link add port{number} up master bridge0 type veth peer name eth0 netns {name}")
            ip(name, f"address add {SUBNET}.{number}/24 dev eth0")
            ip(name, "link set eth0 up")
        agent = Path(undo.enter_context(tempfile.TemporaryDirectory())) / "agent"
        agent.write_text(AGENT.format(prefix=prefix))
        agent.chmod(0o755)
        settings = {"plm_rsh_agent": str(agent), "plm_rsh_no_tree_spawn": "1", "pml": "ob1", "btl": "tcp,self"}
        settings |= {"rtc": "^hwloc"}  # its daemons assume that each has the machine to itself
        command = ["ip", "netns", "exec", hub, "mpirun", "--allow-run-as-root", "--bind-to", "none"]
        command += ["--host", ",".join(f"{SUBNET}.{number}" for number in range(1, hosts + 1))]
        yield command + [word for name, value in settings.items() for word in ("--mca", name, value)], names


def main() -> int:
    if len(sys.argv) < 3 or not sys.argv[1].isdigit():
        print(__doc__, file=sys.stderr)
        return 2
    with network(int(sys.argv[1])) as (mpirun, _):
        return subprocess.run([*mpirun, *sys.argv[2:]], check=False).returncode


if __name__ == "__main__":
    sys.exit(main())
