"""What goes wrong with a device gives one clear line, and never a wrong result."""

import os
import re
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

import make_model
from served import TEXT

from .rig import TIMEOUT_S, Check, Rig, Unavailable, error_line

PROMPT = ["--raw", "-p", "a b c", "-n", 4, "--temp", 0, "-c", 256]


def with_fault(rig: Rig, fault: object) -> Rig:
    sanitizer = os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0"
    shim = rig.part("tests/libfaulty_device.so")
    return rig.under("env", f"LD_PRELOAD={shim}", f"MOERUN_TEST_FAULT={fault}", f"ASAN_OPTIONS={sanitizer}")


def assert_falls_back(rig: Rig, model: Path, phrase: str, *flags: object) -> None:
    result = rig.run(model, *PROMPT, *flags, "--device", "auto")
    warnings = re.findall(r"^moerun: .*", result.stderr.decode(), re.MULTILINE)
    assert result.returncode == 0 and result.stdout == rig.under().run(model, *PROMPT, "--device", "cpu").stdout, result
    assert len(warnings) == 1 and phrase in warnings[0] and warnings[0].endswith("running on the CPU"), warnings


def missing_device(rig: Rig) -> None:
    name = rig.device.partition(":")[0] + ":99"
    assert f"there is no device {name}" in error_line(rig.run(rig.model(layers=1), *PROMPT, "--device", name))


def small_budget(rig: Rig) -> None:
    model = rig.model(layers=2)
    message = error_line(rig.run(model, *PROMPT, "--gpu-budget", "1K"))
    remedy = re.search(r"--gpu-budget is too small.* (\d+M) would work", message)
    assert remedy, message
    assert (
        rig.json(model, *PROMPT, "--gpu-budget", remedy[1])["tokens"]
        == rig.json(model, *PROMPT, "--device", "cpu")["tokens"]
    )


def failed_self_test(rig: Rig) -> None:
    assert "fails the self-test" in error_line(with_fault(rig, "idle").run(rig.model(layers=1), *PROMPT))


def old_driver(rig: Rig) -> None:
    model, faulty = rig.model(layers=1), with_fault(rig, "old")
    assert "driver is too old" in error_line(faulty.run(model, *PROMPT, "--device", "cuda"))


def auto_falls_back(rig: Rig) -> None:
    model = rig.model(layers=1)
    if not rig.json("plan", model, "-c", 256, "--device", "auto")["device"].startswith(rig.device):
        raise Unavailable("--device auto does not choose this device")
    assert_falls_back(rig, model, "--gpu-budget is too small", "--gpu-budget", "1K")
    assert_falls_back(with_fault(rig, "idle"), model, "fails the self-test")


def lost_device(cache: str, rig: Rig) -> None:
    """The reply is far too long to end before the device is lost."""
    model, switch, chunks = rig.model(layers=2), rig.folder / "lost", []
    request = {"prompt": "a b c", "temperature": 0, "ignore_eos": True}
    with with_fault(rig, switch).serve(model, "--gpu-cache", cache, "--draft", 0) as server:
        for chunk in server.stream(TEXT, max_tokens=30000, **request):
            chunks.append(chunk)
            if len(chunks) == 8:
                switch.touch()
        assert server.process.wait(TIMEOUT_S) == 1
        assert re.search(r"^moerun: the device .* failed in .*\n\Z", server.output(), re.MULTILINE), server.output()
    assert "error" in chunks[-1], chunks[-1]
    text = "".join(chunk["choices"][0]["text"] for chunk in chunks[:-1])
    with rig.serve(model, "--device", "cpu") as server:
        assert server.post(TEXT, max_tokens=4 * len(chunks) + 16, **request)["choices"][0]["text"].startswith(text)


def weights_not_finite(tensor: str, rig: Rig) -> None:
    model, rng = (
        make_model.Model(replace(make_model.SHAPES["qwen3moe"], layers=2, experts=4), "F32"),
        np.random.default_rng(0),
    )
    data = {t.name: b"".join(make_model.random_data(t, rng)) for t in model.tensors}
    values = np.frombuffer(data[tensor], np.float32).copy()
    values[77::128] = np.nan
    with (rig.folder / "bad.gguf").open("wb") as out:
        make_model.write(out, model, 0, data | {tensor: values.tobytes()})
    command = [rig.folder / "bad.gguf", *PROMPT]
    want = error_line(rig.run(*command, "--device", "cpu"))
    assert "not finite" in want
    for flags in ([], ["-b", 1, "--gpu-cache", 0]):
        got = error_line(rig.run(*command, *flags))
        assert got == want, f"{got!r}, but on the CPU {want!r}"


POISONED = ["token_embd", "blk.0.attn_k_norm", "blk.0.ffn_gate_inp", "blk.1.ffn_up_exps", "output"]
CHECKS: dict[str, Check] = {
    "missing-device": missing_device,
    "small-budget": small_budget,
    "failed-self-test": failed_self_test,
    "old-driver": old_driver,
    "auto-falls-back": auto_falls_back,
    "lost-device-with-workers": partial(lost_device, "1M"),
    "lost-device-alone": partial(lost_device, "1G"),
    **{f"not-finite-{name}": partial(weights_not_finite, f"{name}.weight") for name in POISONED},
}
