import codecs
import json
import random
import subprocess

import pytest

from make_model import vocabulary
from support import assert_error, gguf_bytes, run, run_json

PRE_TOKENIZERS = (
    "default gpt-2 mpt olmo refact starcoder smollm qwen2 deepseek-r1-qwen qwen35 llama-bpe glm4 dbrx gpt-4o minimax-m2 "
    "kimi-k2 deepseek-v3 deepseek-llm"
)
ATOMS = [*"aZ19 \n\t\r'/.!$~`_é中あ한ж٣²\u0301\u00a0\u3000，€🦙", "  ", "'s", "'LL", "'re", "2024", "Word", "कि", "<x>"]
# Where llama.cpp departs from the model's own pattern; see docs/tokenizers.md.
ORACLE_MISREADS = {"deepseek-v3": "~", "deepseek-llm": "\u3000"}


def tokenize(path, text, *flags):
    return run_json("tokenize", path, "-f", "-", *flags, stdin=text)


def bpe_keys(pre="gpt-2"):
    """Every pair of the atoms' bytes has a merge, so a word boundary in the wrong place changes the ids."""
    shifted = iter(range(256, 512))
    letters = [chr(b if 32 < b < 127 or (b > 160 and b != 173) else next(shifted)) for b in range(256)]
    used = [letters[b] for b in sorted(set("".join(ATOMS).encode()))]
    pairs = [(a, b) for a in used for b in used]
    random.Random(0).shuffle(pairs)
    tokens = [*letters, *(a + b for a, b in pairs), "Word", "<x>", "<x><x>a", "<|stop|>"]
    return {
        "general.architecture": "llama",
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": pre,
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.token_type": [1] * (len(tokens) - 3) + [4, 4, 3],
        "tokenizer.ggml.merges": [f"{a} {b}" for a, b in pairs],
    }


def gemma_keys():
    """Characters of the first atoms, a merge for each pair, and byte tokens for the rest."""
    used = sorted(set("".join(ATOMS[:20]).replace(" ", "▁")))
    pairs = [(a, b) for a in used for b in used if "\n" not in a + b]
    random.Random(0).shuffle(pairs)
    normal = [*used, *(a + b for a, b in pairs), "\n\n"]
    return {
        "general.architecture": "llama",
        "tokenizer.ggml.model": "gemma4",
        "tokenizer.ggml.tokens": [*(f"<0x{b:02X}>" for b in range(256)), *normal, "<x>", "<|stop|>"],
        "tokenizer.ggml.token_type": [6] * 256 + [1] * len(normal) + [4, 3],
        "tokenizer.ggml.merges": [f"{a} {b}" for a, b in pairs],
    }


def keys_for(name):
    if name == "sentencepiece":
        return {"general.architecture": "llama"} | vocabulary(1024)
    return gemma_keys() if name == "gemma4" else bpe_keys(name)


@pytest.mark.parametrize("name", ["deepseek-llm", "gpt-2", "llama-spm", "mpt", "refact"])
@pytest.mark.slow
def test_published_vocabularies(shared, name):
    path = shared / "data" / "vocab" / f"ggml-vocab-{name}.gguf"
    texts = path.with_suffix(".gguf.inp").read_bytes().split(b"\n__ggml_vocab_test__\n")[:-1]
    lines = path.with_suffix(".gguf.out").read_text().splitlines()
    assert len(texts) == len(lines) > 40
    for text, line in zip(texts, lines, strict=True):
        assert tokenize(path, text) == [int(word) for word in line.split()], text


@pytest.mark.parametrize("pre", [*PRE_TOKENIZERS.split(), "sentencepiece", "gemma4"])
@pytest.mark.slow
def test_agrees_with_llama_tokenize(oracle, write, pre):
    path = write(gguf_bytes(keys_for(pre)))
    atoms = [atom for atom in ATOMS if atom != ORACLE_MISREADS.get(pre)]
    text = "".join(random.Random(1).choices([*atoms, "<|stop|>", "<s>"], k=8000))
    command = [oracle / "llama-tokenize", "-m", path, "-p", text, "--ids", "--no-bos", "--no-escape", "--log-disable"]
    expected = json.loads(subprocess.run(command, check=True, capture_output=True, timeout=60).stdout)
    assert run_json("tokenize", path, "-p", text, "--special") == expected


def test_special_tokens(write):
    keys = bpe_keys()
    path, stop = write(gguf_bytes(keys)), len(keys["tokenizer.ggml.tokens"]) - 1
    assert tokenize(path, b"<x><x><x>a<|stop|>", "--special") == [stop - 2, stop - 1, stop]
    plain = tokenize(path, b"<x><|stop|>")
    assert plain[0] == stop - 2 and stop not in plain


@pytest.mark.parametrize(
    ("keys", "spelling"), [(bpe_keys("llama-bpe"), "Word"), (vocabulary(300), "e"), (gemma_keys(), "\n\n")]
)
def test_no_word_or_character_becomes_a_control_token(write, keys, spelling):
    token = keys["tokenizer.ggml.tokens"].index(spelling)
    types = [3 if i == token else kind for i, kind in enumerate(keys["tokenizer.ggml.token_type"])]
    path = write(gguf_bytes(keys | {"tokenizer.ggml.token_type": types}))
    assert token not in tokenize(path, b"9" + spelling.encode())
    assert token in tokenize(path, spelling.encode(), "--special")


def test_nul_and_invalid_utf8_cut_nothing(model, write):
    assert tokenize(model(), b"\0\xe2\xffA")[1:] == [3 + byte for byte in b"\0\xe2\xffA"]
    path = write(gguf_bytes(bpe_keys()))
    ids = tokenize(path, b"\0\xffA")
    assert ids == tokenize(path, "\0\ufffdA".encode()) and (ids[0], ids[-1]) == (0, ord("A"))


def test_ollama_gpt_oss_needs_no_pre_tokenizer(write):
    text = "".join(random.Random(2).choices(ATOMS, k=500)).encode()
    named = tokenize(write(gguf_bytes(bpe_keys("gpt-4o"))), text)
    assert tokenize(write(gguf_bytes(bpe_keys("default") | {"general.architecture": "gptoss"})), text) == named
    assert tokenize(write(gguf_bytes(bpe_keys("default"))), text) != named


@pytest.mark.parametrize("unit", [b"a", b" ", b"<x>"])
@pytest.mark.parametrize("name", ["sentencepiece", "gemma4", "qwen2"])
def test_a_megabyte_without_a_break(write, name, unit):
    path, count = write(gguf_bytes(keys_for(name))), 2**20 // len(unit)
    assert len(run_json("tokenize", path, "-f", "-", stdin=unit * count + b"!", timeout=20)) >= count // 2


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_files_as_editors_save_them(model, write, encoding):
    saved = write("\ufeffone\r\ntwo\r🦙\r\n".encode(encoding), "text")
    assert run_json("tokenize", model(), "-f", saved) == run_json("tokenize", model(), "-p", "one\ntwo\r🦙\n")


def test_prompt_flag_is_not_altered(model):
    assert run_json("tokenize", model(), "-p", "\r\n")[1:] == [3 + 13, 3 + 10]


def test_unreadable_text(model, write, tmp_path):
    assert_error(run("tokenize", model(), "-f", tmp_path / "none"), 1, "none", "No such file")
    assert_error(run("tokenize", model(), "-f", tmp_path), 1, "Is a directory")
    assert_error(run("tokenize", model(), "-f", write(codecs.BOM_UTF16_LE + b"a", "text")), 1, "odd length")


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("model", None, "has no tokenizer"),
        ("model", "bert", "'bert' is not supported"),
        ("pre", "novel", "pre-tokenizer 'novel'"),
        ("tokens", [1], "expected an array of strings"),
        ("token_type", [1], "has 1 items"),
        ("merges", None, "merges is missing"),
        ("merges", ["ab"], "item 0"),
        ("eos_token_id", 10**6, "outside the vocabulary"),
        ("add_bos_token", "yes", "expected a boolean"),
    ],
)
def test_bad_vocabulary(write, key, value, cause):
    keys = {k: v for k, v in (bpe_keys() | {f"tokenizer.ggml.{key}": value}).items() if v is not None}
    assert_error(run("tokenize", write(gguf_bytes(keys)), "-p", "a"), 1, "model.gguf", cause)
