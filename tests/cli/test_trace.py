"""--trace: a timeline in Chrome's trace event format."""

import json
import os
import signal
from collections import Counter, defaultdict
from pathlib import Path

import pytest

from processes import wait_until
from support import assert_error, least_budget, run, run_json

JOB = ["--raw", "-p", "a b c d", "-n", 5, "--temp", 0, "--ignore-eos", "--workers", 2, "-t", 2, "--json"]


def slices(events):
    """By (process name, thread id), as (start, end, name) in nanoseconds, the outer ones first."""
    processes = {e["pid"]: e["args"]["name"] for e in events if e["name"] == "process_name"}
    tracks = defaultdict(list)
    for e in events:
        if e["ph"] == "X":
            start = round(e["ts"] * 1000)
            tracks[processes[e["pid"]], e["tid"]].append((start, start + round(e["dur"] * 1000), e["name"]))
    return {track: sorted(spans, key=lambda s: (s[0], -s[1])) for track, spans in tracks.items()}


def test_timeline_shows_coordinator_workers_and_reads(model, tmp_path):
    budget = ["--mem-budget", f"{least_budget(model(), *JOB, '--trace', tmp_path / 't.json')}M"]
    result = run_json(model(), *JOB, *budget, "--profile", "--trace", tmp_path / "t.json")
    assert result["tokens"] == run_json(model(), *JOB)["tokens"]
    events = json.loads((tmp_path / "t.json").read_text())
    tracks = slices(events)
    assert sorted(process for process, _ in tracks) == ["coordinator", "worker 0", "worker 1"]

    for spans in tracks.values():  # a viewer drops slices that overlap without nesting
        ends = []
        for start, end, _ in spans:
            ends = [e for e in ends if e > start]
            assert all(end <= e for e in ends)
            ends.append(end)

    [own] = [spans for (process, _), spans in tracks.items() if process == "coordinator"]
    counts = Counter(name for *_, name in own)
    assert (counts["load"], counts["pass"], counts["layer"], counts["experts"], counts["logits"] > 0) == (1, 5, 20, 20, True)
    steps = [span for span in own if span[2] == "experts"]
    for spans in (spans for spans in tracks.values() if spans is not own):
        for name in ("gate_up", "barrier", "down"):
            assert all(any(s[0] <= step[0] <= step[1] <= s[1] for step in spans if step[2] == name) for s in steps)

    begun = {e["id2"]["local"]: e for e in events if e["ph"] == "b"}
    ended = {e["id2"]["local"]: e for e in events if e["ph"] == "e"}
    assert begun.keys() == ended.keys() and all(begun[i]["ts"] < ended[i]["ts"] for i in begun)
    counted = sum(part["cache"]["read_bytes"] for part in result["profile"].values())
    assert sum(e["args"]["bytes"] for e in begun.values()) == pytest.approx(counted, rel=0.05) and counted > 0


def test_dense_model(model, tmp_path):
    run_json(model("qwen2"), *JOB, "--trace", tmp_path / "t.json")
    assert [process for process, _ in slices(json.loads((tmp_path / "t.json").read_text()))] == ["coordinator"]


def test_killed_run_lacks_only_the_last_bracket(model, paused, tmp_path):
    job = paused(model(), "--raw", "-p", "a", "--ignore-eos", "--trace", tmp_path / "t.json")
    wait_until(lambda: "pipe_write" in Path(f"/proc/{job.pid}/wchan").read_text())
    os.kill(job.pid, signal.SIGKILL)
    job.finish()
    assert "pass" in {e["name"] for e in json.loads((tmp_path / "t.json").read_text() + "]")}


def test_trace_destroys_no_other_file(model, write, tmp_path):
    path, ids = write(model().read_bytes()), write(b"1 2 3", "ids.txt")
    for victim in (path, ids, "-", f"{tmp_path}/./out"):
        assert_error(run("logits", path, "--tokens", ids, "-o", tmp_path / "out", "--trace", victim), 2, "--trace: ")
    assert (path.read_bytes(), ids.read_bytes()) == (model().read_bytes(), b"1 2 3")


def test_trace_that_cannot_be_written(model, tmp_path):
    assert_error(run(model(), *JOB, "--trace", tmp_path / "no" / "t.json"), 1, "t.json", "No such file")
    result = run(model(), *JOB, "--trace", "/dev/full")
    assert result.returncode == 1 and b"/dev/full: cannot write" in result.stderr
