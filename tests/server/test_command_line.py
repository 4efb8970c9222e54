"""The command line and the server generate in one way, so a prompt gets the same tokens from both."""

import pytest

from served import CHAT, TEXT
from serving import serve, template_flags, user
from support import run_json

PROMPT, LENGTH = "one two three, one two three, one two", 40
GREEDY = (["--temp", 0], {"temperature": 0})
SEEDED = (
    ["--temp", 0.9, "--top-k", 30, "--top-p", 0.9, "--min-p", 0.01, "--repeat-penalty", 1.1, "--seed", 7],
    {"temperature": 0.9, "top_k": 30, "top_p": 0.9, "min_p": 0.01, "repeat_penalty": 1.1, "seed": 7},
)


@pytest.mark.parametrize("shape", ["qwen3moe", "qwen35moe"])
def test_the_command_line_and_the_server_give_the_same_tokens(small, tmp_path, shape):
    path, template = small(shape), template_flags(tmp_path)
    with serve(path, *template) as server:

        def spelled(ids):
            """Whole characters as text; a part of one is U+FFFD here, and "bytes:..." among log-probabilities."""
            return [server.post("/detokenize", tokens=[i])["content"] for i in ids]

        for flags, fields in (GREEDY, SEEDED):
            command = [path, "--json", "-p", PROMPT, "-n", LENGTH, "--ignore-eos", *flags]
            request = fields | {"max_tokens": LENGTH, "ignore_eos": True, "logprobs": True}
            raw, text = run_json(*command, "--raw"), server.post(TEXT, prompt=PROMPT, **request)
            turn, chat = run_json(*command, *template), server.post(CHAT, messages=user(PROMPT), **request)
            assert raw["text"] == text["choices"][0]["text"]
            for local, remote, tokens in [
                (raw, text, text["choices"][0]["logprobs"]["tokens"]),
                (turn, chat, [entry["token"] for entry in chat["choices"][0]["logprobs"]["content"]]),
            ]:
                assert spelled(local["tokens"]) == ["\ufffd" if token.startswith("bytes:") else token for token in tokens]
                assert local["timings"]["prefill_tokens"] == remote["usage"]["prompt_tokens"]
                assert len(local["tokens"]) == remote["usage"]["completion_tokens"] == LENGTH
