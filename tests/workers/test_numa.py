"""Plans for machines that are only described, and the bytes that each of their nodes would read."""

import os

import pytest

from make_model import FORMATS, Model
from models import save, shape
from support import run_json, run_ok

GIB = 1 << 30


@pytest.fixture(scope="module")
def big(tmp_path_factory):
    """The benchmark's model as a sparse file: a plan reads no weights."""
    model = Model(shape("bench-qwen3"), "Q4_K_M")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("make_model.random_data", lambda *_: [])
        path = save(model, tmp_path_factory.mktemp("big") / "big.gguf")
    sizes = {t.name: t.blocks * FORMATS[t.type].size for t in model.tensors}
    os.truncate(path, path.stat().st_size + sum(sizes.values()))
    return path, sum(size for name, size in sizes.items() if "_exps" in name)


def mask(bits):
    value = sum(1 << bit for bit in bits)
    return ",".join(f"0x{value >> shift & 0xFFFFFFFF:08x}" for shift in range(value.bit_length() // 32 * 32, -1, -32))


def describe(packages, kinds=""):
    """hwloc's XML for packages, each a list of nodes as (cores, GiB)."""

    def element(kind, index, cpus, nodes, inner="", extra=""):
        sets = {"cpuset": mask(cpus), "nodeset": mask(nodes)}
        prefixes = ["", "complete_"] + ["allowed_"] * (kind == "Machine")
        names = " ".join(f'{prefix}{name}="{value}"' for name, value in sets.items() for prefix in prefixes)
        return f'<object type="{kind}" os_index="{index}" {names} {extra}>{inner}</object>'

    cpu, node, text = 0, 0, ""
    for number, package in enumerate(packages):
        first_cpu, first_node, groups = cpu, node, ""
        for cores, gib in package:
            cpus = range(cpu, cpu + cores)
            inner = element("NUMANode", node, cpus, [node], extra=f'local_memory="{int(gib * GIB)}"')
            inner += "".join(element("Core", c, [c], [node], element("PU", c, [c], [node])) for c in cpus)
            groups += element("Group", node, cpus, [node], inner)
            cpu, node = cpu + cores, node + 1
        text += element("Package", number, range(first_cpu, cpu), range(first_node, node), groups)
    machine = element("Machine", 0, range(cpu), range(node), text)
    return f'<?xml version="1.0"?>\n<topology version="2.0">{machine}{kinds}</topology>'


@pytest.fixture
def plan(big, tmp_path):
    def make(machine, threads, *flags, kinds=""):
        if isinstance(machine, str):
            env = {"HWLOC_SYNTHETIC": machine}
        else:
            (tmp_path / "machine.xml").write_text(describe(machine, kinds))
            env = {"HWLOC_XMLFILE": str(tmp_path / "machine.xml")}
        workers = run_json("plan", big[0], "--json", "-t", threads, *flags, env=os.environ | env)["workers"]
        cpus = [cpu for worker in workers for cpu in worker["cpus"]]
        assert len(cpus) == len(set(cpus)) == threads
        assert sum(worker["bytes"] for worker in workers) == big[1]
        return workers, [worker["bytes"] / big[1] for worker in workers]

    return make


@pytest.mark.parametrize(
    ("machine", "nodes", "threads"),
    [
        ("pack:2 node:1 core:32 pu:2", 2, 64),
        ("pack:2 node:4 core:16 pu:2", 8, 128),
        ("pack:2 node:3 core:7 pu:1", 6, 42),
        ("node:7 core:2 pu:1", 7, 14),
    ],
)
def test_equal_nodes_get_equal_shares(plan, machine, nodes, threads):
    workers, shares = plan(machine, threads)
    assert [worker["node"] for worker in workers] == list(range(nodes))
    assert max(shares) / min(shares) < 1.02


@pytest.mark.parametrize(
    ("machine", "nodes", "shares"),
    [
        ([[(12, 64)], [(4, 64)]], [0, 1], [0.75, 0.25]),
        ([[(8, 64)], [(8, 1)]], [0, 1], [0.79, 0.21]),  # nine tenths of the small node, for 4.6 GB
        ([[(8, 1.5)], [(8, 0.5)]], [0, 1], [0.75, 0.25]),
        ([[(4, 64), (4, 0)], [(4, 0), (4, 64)]], [0, 3], [0.5, 0.5]),
        ([[(8, 64)], [(8, 64)], [(0, 512)]], [0, 1], [0.5, 0.5]),
    ],
    ids=["cores", "memory", "too little memory", "no memory", "no CPU"],
)
def test_lopsided_machines(plan, machine, nodes, shares):
    workers, got = plan(machine, 16)
    assert [worker["node"] for worker in workers] == nodes
    assert got == pytest.approx(shares, abs=0.01)


@pytest.mark.parametrize(
    ("key", "values", "shares"),
    [
        ("FrequencyMaxMHz", (3000, 5000), [1 / 3, 2 / 3]),
        ("FrequencyMaxMHz", (4800, 5000), [0.5, 0.5]),
        ("Stepping", (1, 2), [0.5, 0.5]),
    ],
    ids=["efficiency cores", "less boost", "kinds that cannot be ranked"],
)
def test_kinds_of_cores(plan, key, values, shares):
    kinds = "".join(
        f'<cpukind cpuset="{mask(range(4 * i, 4 * i + 4))}"><info name="{key}" value="{value}"/></cpukind>'
        for i, value in enumerate(values)
    )
    assert plan([[(4, 64)], [(4, 64)]], 8, kinds=kinds)[1] == pytest.approx(shares, abs=0.01)


@pytest.mark.parametrize(("count", "nodes"), [(1, [None]), (2, [None, None]), (8, [0, 0, 1, 1, 2, 2, 3, 3])])
def test_more_or_fewer_workers_than_nodes(plan, count, nodes):
    workers, shares = plan("node:4 core:4 pu:2", 16, "--workers", count)
    assert [worker["node"] for worker in workers] == nodes
    assert max(shares) / min(shares) < 1.02


def test_plan_as_a_table(big):
    env = os.environ | {"HWLOC_SYNTHETIC": "node:2 core:4 pu:1"}
    table = run_ok("plan", big[0], "-t", 8, "--mem-budget", "2G", env=env).decode()
    assert "node 1, CPUs 4-7" in table and "of the experts, in 2048 MiB" in table
    assert "does not fit" in run_ok("plan", big[0], "--mem-budget", "100M").decode()


def count_reads(model, nodes, *flags):
    env = os.environ | {"HWLOC_SYNTHETIC": f"node:{nodes} core:1 pu:1"}
    flags += ("-p", 0, "-n", 8, "-r", 1, "-t", nodes, "--no-limits", "--profile", "--json")
    return run_json("bench", model(hidden=512, experts=128, top_k=8, layers=2), *flags, env=env)["profile"]["decode"]


@pytest.mark.slow
@pytest.mark.parametrize("nodes", [2, 4, 8])
def test_nodes_read_their_own_memory_and_equally_much(model, nodes):
    counts = count_reads(model, nodes, "-d", 1016)
    read = [node["weight_bytes"] + node["kv_bytes"] for node in counts["nodes"]]
    assert all(node["kv_bytes"] > 0 for node in counts["nodes"])
    assert sum(read) == pytest.approx(counts["gb_s"] * counts["ms"] * 1e6, rel=0.01)
    assert sum(node["local_bytes"] for node in counts["nodes"]) >= 0.95 * sum(read)
    assert max(read) <= 1.05 * sum(read) / nodes


def test_reads_of_a_shard_that_spans_nodes_are_not_local(model):
    counts = count_reads(model, 2, "--workers", 1)
    phases = counts["parts"]["experts"]["parts"]
    experts = sum(phases[name]["gb_s"] * phases[name]["ms"] * 1e6 for name in ("gate_up", "down"))
    remote = sum(node["weight_bytes"] + node["kv_bytes"] - node["local_bytes"] for node in counts["nodes"])
    assert remote == pytest.approx(experts, rel=0.01)


def test_profile_says_where_the_pages_are(model):
    if not os.path.exists("/proc/self/numa_maps"):
        pytest.skip("this kernel has no NUMA support")
    result = run_json("bench", model(), "-p", 4, "-n", 0, "-r", 1, "--no-limits", "--profile", "--json")
    prefill = result["profile"]["prefill"]
    assert prefill["workers"]
    for worker in prefill["workers"]:
        assert worker["local_pages"] > 0.99 and worker["cpus"]
        assert 0 < worker["barrier_ms"] < prefill["parts"]["experts"]["ms"] - worker["ms"]
