"""Modules include only what lies below them."""

import re

from support import ROOT

ROWS = "base,shm,kernels,worker,gguf model,tokenizer sampling chat,cache,threads,experts cluster,"
ROWS += "forward,runtime,generate,server,cli"
ROW_OF = {module: row for row, modules in enumerate(ROWS.split(",")) for module in modules.split()}


def module_of(path):
    return path.removeprefix("coordinator/").split("/")[0]


def test_includes_point_downwards():
    upwards = {
        (name, included)
        for folder in ("base", "kernels", "shm", "worker", "coordinator")
        for path in (ROOT / folder).rglob("*.[ch]")
        for name in [str(path.relative_to(ROOT))]
        for included in re.findall(r'#include "(.+)"', path.read_text())
        if ROW_OF[module_of(included)] > ROW_OF[module_of(name)] or (module_of(included) == "worker" != module_of(name))
    }
    assert upwards == {("coordinator/cli/main.c", "worker/worker.h")}  # one program is both kinds of process
