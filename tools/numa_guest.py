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
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import make_model

CPUS_PER_NODE, MIB_PER_NODE = 2, 384
# A batch of 512 tokens with 16 experts each fills eight huge pages of the exchange.
SHAPE = replace(make_model.SHAPES["qwen3moe"], layers=1, experts=64, top_k=16)
TOKENS = " ".join(str(7 * i % 1000) for i in range(520))
LOGITS = ["logits", "model.gguf", "--tokens", "ids.txt", "-b", "512", "--profile", "--json", "-o"]

# While moerun runs, it notes for each thread its process, the CPUs that it may use, and the one that it last ran on.
# The logits go through a pipe, which holds moerun still after its first pass while the places of its pages are noted.
INIT = f"""#!/bin/busybox sh
/bin/busybox --install -s /bin
mount -t proc proc /proc; mount -t sysfs sys /sys; mount -t devtmpfs dev /dev
mkfifo pipe
{{
    dd bs=1 count=1
    for pid in $(pidof moerun); do sed "s/^/range $pid /" /proc/$pid/numa_maps; done > ranges.txt
    for pid in $(pidof moerun); do grep -A 24 moerun-exchange /proc/$pid/smaps | grep ShmemPmdMapped; done >> ranges.txt
    cat
}} < pipe > logits.bin 2> /dev/null &
reader=$!
/moerun {" ".join(LOGITS)} pipe > report.json 2> errors.txt &
while [ ! -s report.json ] && kill -0 $!; do
    for task in $(grep -l '^moerun' /proc/[0-9]*/task/*/comm); do
        at=${{task%/comm}}
        echo "thread $at $(grep Cpus_allowed_list $at/status | cut -f2) $(cut -d' ' -f39 $at/stat)"
    done >> threads.txt
    sleep 0.2
done 2> /dev/null
wait $! && wait $reader
cat errors.txt ranges.txt; sort -u threads.txt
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
        make_model.write(out, make_model.Model(SHAPE, "Q4_K_M"), 0)
    output("sh", "-c", "find . | cpio -o -H newc > ../initrd", folder=root)


def boot(kernel: Path, initrd: Path, nodes: int) -> str:
    command: list[object] = ["qemu-system-x86_64", "-cpu", "max", "-nographic", "-no-reboot", "-nic", "none"]
    command += ["-smp", f"sockets={nodes},cores={CPUS_PER_NODE}", "-m", nodes * MIB_PER_NODE]
    for node in range(nodes):
        cpus = f"{node * CPUS_PER_NODE}-{(node + 1) * CPUS_PER_NODE - 1}"
        command += ["-object", f"memory-backend-ram,id=m{node},size={MIB_PER_NODE}M"]
        command += ["-numa", f"node,nodeid={node},cpus={cpus},memdev=m{node}"]
    return output(*command, "-kernel", kernel, "-initrd", initrd, "-append", "console=ttyS0 quiet panic=-1")


def range_checks(console: str, nodes: int) -> Iterator[tuple[bool, str]]:
    """Judges the lines of numa_maps: a range's process, its policy, its file, and its pages on each node."""
    ranges = re.findall(r"^range (\d+) \w+ (\S+)(.*)", console, re.M)
    coordinator = min((process for process, _, _ in ranges), key=int, default=None)
    bound, strays = 0, 0
    exchange: Counter[int] = Counter()
    scratch: Counter[int] = Counter()
    for process, policy, rest in ranges:
        pages = Counter({int(node): int(count) for node, count in re.findall(r" N(\d+)=(\d+)", rest)})
        if "moerun-exchange" in rest:
            if process != coordinator:
                continue  # A worker maps it as one range, for which the kernel prints only the first page's policy.
            exchange += pages
        elif policy.startswith("interleave"):
            scratch += pages
        if policy.startswith("prefer:"):
            bound += pages.total()
            strays += pages.total() - pages[int(policy.removeprefix("prefer:"))]
    yield bound > 0 and strays == 0, f"{strays} of {bound} bound pages lie on another node"
    for name, pages in (("exchange", exchange), ("coordinator's scratch", scratch)):
        counts = [pages[node] for node in range(nodes)]
        yield min(counts) > sum(counts) / nodes / 2, f"the {name} has {counts} pages on the nodes"
    huge_kib = sum(map(int, re.findall(r"^ShmemPmdMapped: +(\d+)", console, re.M)))
    yield huge_kib > 0, "the exchange is on huge pages"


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
    yield from range_checks(console, nodes)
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
        output("./moerun", *LOGITS, "logits.bin", folder=folder / "root")
        digest = hashlib.sha256((folder / "root" / "logits.bin").read_bytes()).hexdigest()
        for nodes in args.nodes:
            for holds, claim in checks(boot(kernel, folder / "initrd", nodes), nodes, digest):
                print(f"{nodes} nodes: {'ok' if holds else 'FAILED'}: {claim}")
                passed &= holds
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
