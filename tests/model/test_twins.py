"""Logits against transformers, on files from llama.cpp's converter. The table in docs/models.md names the twins."""

import re

import numpy as np
import pytest

from models import logits, median_error
from support import ROOT, assert_error, run, run_json

pytestmark = pytest.mark.slow
TOLERANCE = 1e-3
SECTION = (ROOT / "docs/models.md").read_text().partition("### Against transformers")[2].partition("\n#")[0]
DOCUMENTED = re.findall(r"`([^`]+)` \d\.\de-\d", SECTION)
ONLY_FROM_OLLAMA = {"gptoss", "glm4moelite"}


@pytest.mark.parametrize("name", DOCUMENTED)
def test_agrees_with_transformers(twins, tmp_path, record_property, name):
    path, ids, rows = (twins / "twins" / f"{name}.{suffix}" for suffix in ("gguf", "ids", "logits"))
    got = logits(path, [int(word) for word in ids.read_text().split()], tmp_path)
    error = median_error(got, np.fromfile(rows, "<f4").reshape(len(got), -1))
    record_property("error", error)
    assert error < TOLERANCE
    info = run_json("info", path, "--json")
    assert (info["supported"], info["unknown_keys"]) == (True, []), info.get("refusal")


def test_every_architecture_has_a_twin(twins):
    names = re.findall(r'X\("([^"]+)"', (ROOT / "coordinator/model/arch/architectures.h").read_text())
    compared = {run_json("info", twins / "twins" / f"{name}.gguf", "--json")["architecture"] for name in DOCUMENTED}
    assert compared == set(names) - ONLY_FROM_OLLAMA


def test_every_other_twin_is_refused(twins):
    others = [path for path in (twins / "twins").glob("*.gguf") if path.stem not in DOCUMENTED]
    assert others
    for path in others:
        assert_error(run("plan", path), 1, path.name, "not supported")
