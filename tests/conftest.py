"""Fixtures: generated models, and the outside data and programs that some tests need."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest

pytest.register_assert_rewrite("support")

import make_model  # noqa: E402
from support import ROOT  # noqa: E402


@pytest.fixture(scope="session")
def model(tmp_path_factory: pytest.TempPathFactory) -> Callable[..., Path]:
    """model(shape, quant, seed, **fields of Shape) writes each model once. Tests must not change the file."""

    @cache
    def make(shape: str = "qwen3moe", quant: str | None = None, seed: int = 0, **fields: int) -> Path:
        path = tmp_path_factory.mktemp("model") / f"{shape}.gguf"
        quant = quant or ("MXFP4" if shape == "gpt-oss" else "Q4_K_M")
        with path.open("wb") as out:
            make_model.write(out, make_model.Model(replace(make_model.SHAPES[shape], **fields), quant), seed)
        return path

    return make


@pytest.fixture
def write(tmp_path: Path) -> Callable[..., Path]:
    """write(content, name) makes a file in the test's own folder."""

    def make(content: bytes, name: str = "model.gguf") -> Path:
        (tmp_path / name).write_bytes(content)
        return tmp_path / name

    return make


@pytest.fixture(scope="session")
def shared() -> Path:
    """The folder that holds data/vocab."""
    path = Path(os.environ.get("MOERUN_SHARED", ROOT.parent / "shared"))
    if not (path / "data").is_dir():
        pytest.skip(f"{path}/data is missing: set MOERUN_SHARED")
    return path


@pytest.fixture(scope="session")
def oracle() -> Path:
    """The folder of llama.cpp's programs."""
    if not os.environ.get("MOERUN_ORACLE"):
        pytest.skip("set MOERUN_ORACLE to the folder of llama.cpp's programs")
    return Path(os.environ["MOERUN_ORACLE"])
