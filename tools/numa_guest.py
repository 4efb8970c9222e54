#!/usr/bin/env python3
"""Check moerun's placement on a real kernel, in a QEMU guest with several NUMA nodes. For x86-64 Debian.

Needs the packages qemu-system-x86, busybox-static and cpio. Without --kernel, it fetches Debian's cloud kernel.

    numa_guest.py --nodes 2 4
"""

import argparse
import hashlib
import json
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import make_model

CPUS_PER_NODE, MIB_PER_NODE = 2, 384
TOKENS = " ".join(str(7 * i % 1000) for i in range(140))
LOGITS = ["logits", "model.gguf", "--tokens", "ids.txt", "-o", "logits.bin", "-b", "65", "--profile", "--json"]

# While moerun runs, it notes for each thread its process, the CPUs that it may use, and the one that it last ran on.
INIT = f"""#!/bin/busybox sh
/bin/busybox --install -s /bin
mount -t proc proc /proc; mount -t sysfs sys /sys; mount -t devtmpfs dev /dev
/moerun {" ".join(LOGITS)} > report.json 2> errors.txt &
while [ ! -s report.json ] && kill -0 $!; do
    for task in $(grep -l '^moerun' /proc/[0-9]*/task/*/comm); do
        at=${{task%/comm}}
        echo "thread $at $(grep Cpus_allowed_list $at/status | cut -f2) $(cut -d' ' -f39 $at/stat)"
    done >> threads.txt
    sleep 0.2
done 2> /dev/null
wait
cat errors.txt; sort -u threads.txt
echo "report $(cat report.json)"; echo "digest $(sha256sum logits.bin)"
poweroff -f
"""


def output(*command: object, folder: Path | None = None) -> str:
    words = [str(word) for word in command]
    return subprocess.run(words, cwd=folder, check=True, capture_output=True, text=True, timeout=900).stdout


def fetch_kernel(folder: Path) -> Path:
    package = re.findall(r"Depends: (linux-image\S+)", output("apt-cache", "depends", "linux-image-cloud-amd64"))[0]
    output("apt-get", "download", package, folder=folder)
    output("sh", "-c", "dpkg --fsys-tarfile linux-image*.deb | tar x ./boot", folder=folder)
    return next(folder.glob("boot/vmlinuz-*"))


def make_root(root: Path, moerun: Path) -> None:
    for name in ("bin", "proc", "sys", "dev"):
        (root / name).mkdir(parents=True)
    for library in re.findall(r"(/\S+) \(0x", output("ldd", moerun)):
        (root / library[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(library, root / library[1:])
    shutil.copy(moerun, root / "moerun")
    shutil.copy("/bin/busybox", root / "bin")
    (root / "ids.txt").write_text(TOKENS)
    (root / "init").write_text(INIT)
    (root / "init").chmod(0o755)
    with (root / "model.gguf").open("wb") as out:
        make_model.write(out, make_model.Model(replace(make_model.SHAPES["qwen3moe"], experts=64), "Q4_K_M"), 0)
    output("sh", "-c", "find . | cpio -o -H newc > ../initrd", folder=root)


def boot(kernel: Path, initrd: Path, nodes: int) -> str:
    command: list[object] = ["qemu-system-x86_64", "-cpu", "max", "-nographic", "-no-reboot", "-nic", "none"]
    command += ["-smp", f"sockets={nodes},cores={CPUS_PER_NODE}", "-m", nodes * MIB_PER_NODE]
    for node in range(nodes):
        cpus = f"{node * CPUS_PER_NODE}-{(node + 1) * CPUS_PER_NODE - 1}"
        command += ["-object", f"memory-backend-ram,id=m{node},size={MIB_PER_NODE}M"]
        command += ["-numa", f"node,nodeid={node},cpus={cpus},memdev=m{node}"]
    return output(*command, "-kernel", kernel, "-initrd", initrd, "-append", "console=ttyS0 quiet panic=-1")


def checks(console: str, nodes: int, digest: str) -> Iterator[tuple[bool, str]]:
    report = re.search(r"^report (\{.*)", console, re.M)
    if not report:
        yield False, f"moerun did not finish:\n{console[-2000:]}"
        return
    workers = json.loads(report[1])["profile"]["prefill"]["workers"]
    yield [worker["node"] for worker in workers] == list(range(nodes)), f"{len(workers)} workers, one on each node"
    for worker in workers:
        share = worker["local_pages"] or 0
        yield share >= 0.99, f"node {worker['node']}: {share:.2%} of the shard's pages are local"
    places: dict[tuple[str, str], set[int]] = {}
    for process, thread, allowed, last in re.findall(r"^thread /proc/(\d+)/task/(\d+) (\d+) (\d+)", console, re.M):
        places.setdefault((process, thread), set()).update({int(allowed), int(last)})
    cpus_of: dict[str, list[int]] = {}
    for (process, _), cpus in places.items():
        cpus_of.setdefault(process, []).extend(cpus)
    planned = [worker["cpus"] for worker in workers] + [list(range(nodes * CPUS_PER_NODE))]
    yield sorted(map(sorted, cpus_of.values())) == sorted(planned), f"{len(places)} threads each stayed on its planned CPU"
    yield f"digest {digest}" in console, "the logits are the host's, byte for byte"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--moerun", type=Path, default=Path("build/moerun"))
    parser.add_argument("--kernel", type=Path, help="a bzImage with NUMA and a serial console built in")
    parser.add_argument("--nodes", type=int, nargs="+", default=[2, 4])
    args = parser.parse_args()
    passed = True
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        kernel = args.kernel or fetch_kernel(folder)
        make_root(folder / "root", args.moerun)
        output("./moerun", *LOGITS, folder=folder / "root")
        digest = hashlib.sha256((folder / "root" / "logits.bin").read_bytes()).hexdigest()
        for nodes in args.nodes:
            for holds, claim in checks(boot(kernel, folder / "initrd", nodes), nodes, digest):
                print(f"{nodes} nodes: {'ok' if holds else 'FAILED'}: {claim}")
                passed &= holds
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
