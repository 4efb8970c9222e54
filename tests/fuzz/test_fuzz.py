"""Runs each libFuzzer target of a build with -DMOE_FUZZ=ON: briefly from a fixed seed, or for $MOERUN_FUZZ_SECONDS."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from fuzz.seeds import TARGETS
from support import MOERUN, ROOT

SECONDS = os.environ.get("MOERUN_FUZZ_SECONDS")


def write_dictionary(sources, path):
    literals = {text for file in sources.rglob("*.c") for text in re.findall(r'"([^"\\\n]{2,40})"', file.read_text())}
    path.write_text("".join('"' + "".join(f"\\x{b:02x}" for b in text.encode()) + '"\n' for text in sorted(literals)))


@pytest.mark.parametrize("name", TARGETS)
def test_fuzzer_finds_nothing(name, tmp_path):
    """A long run keeps its corpus, its log and what it finds in the build's folder `fuzz`."""
    program = MOERUN.parent / f"fuzz_{name}"
    if not program.exists():
        pytest.skip("needs a build with -DMOE_FUZZ=ON")
    seeds, longest, sources = TARGETS[name]
    folder = MOERUN.parent / "fuzz" / name if SECONDS else tmp_path
    corpus, found = folder / "corpus", Path(__file__).parent / "found" / name
    corpus.mkdir(parents=True, exist_ok=True)
    for i, seed in enumerate(seeds()):
        (corpus / f"seed-{i}").write_bytes(seed)
    write_dictionary(ROOT / sources, folder / "dictionary")
    flags = [f"-max_total_time={SECONDS}", "-entropic_scale_per_exec_time=1"] if SECONDS else ["-seed=1", "-runs=3000"]
    flags += [f"-max_len={longest}", "-dict=dictionary", "-timeout=120", "-malloc_limit_mb=512", "-print_final_stats=1"]
    with (folder / "log").open("w") as log:
        result = subprocess.run([program, *flags, corpus, *[found][: found.exists()]], cwd=folder, stderr=log)
    report = (folder / "log").read_text(errors="replace")
    assert result.returncode == 0, report[-6000:]
    assert int(re.search(r"DONE +cov: (\d+)", report)[1]) > 50, "it must reach the parser"
