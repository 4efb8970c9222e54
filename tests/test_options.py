import os

import pytest

from support import assert_error, run, run_json, run_ok


@pytest.mark.parametrize(
    ("args", "phrase"),
    [
        ("", "needs a model"),
        ("server m.gguf --port 1", "unknown command 'server'"),
        ("place -m m.gguf", "unknown command 'place'"),
        ("m.gguf n.gguf", "unexpected argument 'n.gguf'"),
        ("m.gguf --bogus", "unknown flag --bogus"),
        ("info m.gguf -t 2", "-t does not apply to info"),
        ("m.gguf -n", "-n needs a value"),
        ("m.gguf --json=1", "takes no value"),
        ("m.gguf --workers 65", "from 1 to 64"),
        ("m.gguf -t 0", "from 1 to 1024"),
        ("m.gguf -t 2x", "'2x'"),
        ("m.gguf -t 1.5", "whole number"),
        ("m.gguf --threads=", "--threads"),
        ("m.gguf -n 99999999999999999999", "-n"),
        ("m.gguf --temp nan", "--temp"),
        ("m.gguf --kv-type q4_0", "f16 or q8_0"),
        ("m.gguf -p a -f b", "-p and -f"),
        ("bench m.gguf -p hello", "whole number"),
        ("logits m.gguf -o x", "needs --tokens"),
        ("logits m.gguf --tokens x", "needs -o"),
        ("perplexity m.gguf", "needs -f"),
        ("tokenize m.gguf", "needs -f or -p"),
    ],
)
def test_wrong_usage(args, phrase):
    assert_error(run(*args.split()), 2, phrase)


def test_help_is_per_command():
    assert b"--temp" in run_ok("--help") and b"moerun bench" in run_ok("-h")
    assert b"--repetitions" in run_ok("bench", "--help") and b"--temp" not in run_ok("bench", "--help")
    assert run_ok("--version").startswith(b"moerun 0.")


def test_flags_go_anywhere(model):
    expected = run_json("tokenize", model(), "-p", "a=b")
    assert run_json("tokenize", "--prompt=a=b", model()) == expected
    assert run_json("-p", "a=b", "tokenize", "--model", model()) == expected


def test_failed_write_is_an_error(model):
    with open("/dev/full", "wb") as full:
        assert_error(run("info", model(), stdout=full), 1, "standard output")
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as closed:
        assert_error(run("tokenize", model(), "-p", "a" * 50000, stdout=closed), 1, "standard output")
