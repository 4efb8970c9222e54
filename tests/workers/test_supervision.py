"""Workers that die or freeze are replaced, and nobody can tell from the output."""

import contextlib
import os
import random
import signal
import time

import pytest

from models import logits, random_ids
from processes import is_stopped, members, wait_until, workers_of
from support import least_budget, run_ok

GREEDY = ["--raw", "-p", "a", "--temp", 0, "--ignore-eos", "--workers", 2, "-n", 80]


def kill_until_done(process, rng, limit):
    """Spares the rest of a run after `limit` kills, so that it ends however slow the machine is."""
    kills = 0
    while process.poll() is None and kills < limit:
        time.sleep(rng.uniform(0, 0.04))
        with contextlib.suppress(ProcessLookupError, IndexError):
            os.kill(rng.choice(workers_of(process.pid)), signal.SIGKILL)
            kills += 1
    return kills


@pytest.mark.parametrize(("batch", "cold"), [(512, False), (1, False), (100, True), (1, True)])
def test_fifty_kills_at_random_moments(model, spawn, tmp_path, batch, cold):
    """A run starts with its load, and takes too few kills for any worker to be given up on."""
    path, rng, kills = model(experts=64), random.Random(batch), 0
    want = logits(path, random_ids(50 if batch == 1 else 250), tmp_path).tobytes()
    command = ["logits", path, "--tokens", tmp_path / "ids.txt", "-o", tmp_path / "out", "-b", batch, "--workers", 3]
    command += ["--mem-budget", f"{least_budget(*command) + 8}M"] if cold else []
    while kills < 50:
        process = spawn(*command)
        kills += kill_until_done(process, rng, 9)
        assert process.wait(120) == 0, process.stderr.read()
        assert (tmp_path / "out").read_bytes() == want


def test_frozen_worker_is_replaced(model, paused):
    job = paused(model(), *GREEDY)
    os.kill(workers_of(job.pid)[0], signal.SIGSTOP)
    result = job.finish()
    assert b"stopped answering; starting it again" in result.stderr
    assert result.stdout == run_ok(model(), *GREEDY)


def test_suspended_job_is_no_failure(model, paused):
    job = paused(model(), *GREEDY)
    os.killpg(job.pid, signal.SIGSTOP)
    time.sleep(4)  # longer than a worker may be silent
    os.killpg(job.pid, signal.SIGCONT)
    result = job.finish()
    assert result.returncode == 0 and b"warning" not in result.stderr


def test_new_worker_keeps_the_shard(model, write, paused):
    """The experts in the file are erased, with its date kept, so a worker that read them again would change the text."""
    path = write(model().read_bytes())
    stamp, job = path.stat(), paused(path, *GREEDY)
    os.killpg(job.pid, signal.SIGSTOP)
    wait_until(lambda: all(map(is_stopped, members(job.pid))))
    with path.open("r+b") as file:
        file.seek(-1_500_000, os.SEEK_END)
        file.write(bytes(1_500_000))
    os.utime(path, ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    for pid in workers_of(job.pid):
        os.kill(pid, signal.SIGKILL)
    os.killpg(job.pid, signal.SIGCONT)
    result = job.finish()
    assert result.stderr.count(b"starting it again") == 2
    assert result.stdout == run_ok(model(), *GREEDY) != run_ok(path, *GREEDY)


def test_worker_that_keeps_dying_ends_the_run(model, spawn, tmp_path):
    wrapper = tmp_path / "wrapper"
    wrapper.write_text(f'#!/bin/sh\ntest -e {tmp_path}/doomed && kill -SEGV $$\nexec "$@"\n')
    wrapper.chmod(0o755)
    process = spawn(model(), *GREEDY, "-n", -1, env=os.environ | {"MOERUN_WORKER_PREFIX": str(wrapper)}, cwd=tmp_path)
    process.stdout.read(1)
    (tmp_path / "doomed").touch()
    os.kill(workers_of(process.pid)[0], signal.SIGKILL)
    _, errors = process.communicate(timeout=60)
    assert process.returncode == 1 and b"has failed 10 times in a row" in errors.splitlines()[-1]
    wait_until(lambda: not workers_of(process.pid))
