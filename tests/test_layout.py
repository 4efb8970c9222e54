"""Modules include only what lies below them."""

import re

from support import ROOT

BASE = {"kernels", "shm"}
MAY_INCLUDE = {
    "kernels": set(),
    "shm": set(),
    "worker": BASE,
    "gguf": BASE,
    "model": BASE | {"gguf"},
    "text": BASE | {"gguf"},
    "pool": BASE | {"gguf"},
    "engine": BASE | {"gguf", "model", "text", "pool"},
    "server": BASE | {"gguf", "model", "text", "pool", "engine"},
    "cli": BASE | {"gguf", "model", "text", "pool", "engine", "server"},
}


def module_of(path):
    return path.removeprefix("coordinator/").split("/")[0]


def test_includes_point_downwards():
    upwards = {
        (name, included)
        for folder in ("kernels", "shm", "worker", "coordinator")
        for path in (ROOT / folder).rglob("*.[ch]")
        for name in [str(path.relative_to(ROOT))]
        for included in re.findall(r'#include "(.+)"', path.read_text())
        if module_of(included) not in MAY_INCLUDE[module_of(name)] | {module_of(name)}
    }
    assert upwards == {("coordinator/cli/main.c", "worker/worker.h")}  # one program is both kinds of process
