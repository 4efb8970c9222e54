"""Requests are within the memory budget, and the preparation of a large one holds up no other."""

import json
import select
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from served import CHAT, TEXT, Server, encode_post, read_response, wait_until
from serving import assert_refused, serve, user
from support import MOERUN, SAMPLE, SANITIZED, least_budget, run_json

MIB = 1 << 20
LONGEST = 8 * MIB - 200
SMALL = {"prompt": "And the", "max_tokens": 8, "seed": 1, "logprobs": 2}
MANY_SCORES = {"messages": user("a"), "logprobs": True, "top_logprobs": 20, "ignore_eos": True, "seed": 1}
measures_memory = pytest.mark.skipif(SANITIZED, reason="the sanitizers take memory of their own")


@pytest.fixture
def confined(cgroup, request):
    """A server that the kernel kills beyond 200 MiB, or as many as given. Afterwards it must answer as it did before."""
    limit = getattr(request, "param", 200) * MIB
    launcher = cgroup("memory", {"memory.limit_in_bytes": limit}, {"memory.max": limit})
    with Server([*launcher, MOERUN, "serve", SAMPLE, "-t", 1], timeout=300) as server:
        before = server.post(TEXT, **SMALL)["choices"]
        yield server
        assert server.post(TEXT, **SMALL)["choices"] == before
        assert server.stop() == 0


@measures_memory
@pytest.mark.parametrize("unit", ["a", "l", "the ", " "])
def test_an_overlong_prompt_is_refused_before_it_is_all_tokenized(confined, unit):
    response = confined.request("POST", TEXT, {"prompt": unit * (LONGEST // len(unit))})
    assert_refused(response, 400, "has at least", "the context holds")
    assert response.json()["error"]["code"] == "context_length_exceeded"


@measures_memory
@pytest.mark.parametrize(
    ("path", "body"),
    [
        (CHAT, lambda: {"messages": user("a" * LONGEST)}),
        (TEXT, lambda: b'{"prompt":[' + b"5," * (LONGEST // 2) + b"5]}"),
        (TEXT, lambda: {"prompt": "a", "metadata": {str(i): 0 for i in range(600_000)}, "n": 999}),
        (CHAT, lambda: {"messages": [{"role": "a", "tool_calls": [{"name": "f", "arguments": "[" + "{}," * 2_700_000}]}]}),
        ("/tokenize", lambda: {"content": "l" * LONGEST}),
        ("/tokenize", lambda: {"content": "a" * LONGEST, "with_pieces": True}),
    ],
    ids=["chat", "ids", "members", "arguments", "one word", "pieces"],
)
def test_the_largest_requests_kill_nothing(confined, path, body):
    assert_refused(confined.request("POST", path, body()), 400)


@measures_memory
def test_many_large_bodies_at_once_kill_nothing(confined):
    def send(_):
        try:
            return confined.request("POST", TEXT, body).status
        except ConnectionError:  # it may be refused long before all is sent
            return 503

    body = json.dumps({"prompt": "a" * LONGEST}).encode()
    with ThreadPoolExecutor(30) as pool:
        assert set(pool.map(send, range(30))) <= {400, 503}


@measures_memory
@pytest.mark.slow
@pytest.mark.parametrize("confined", [96], indirect=True)
def test_an_answer_that_cannot_fit_is_refused_and_a_smaller_one_is_given(confined):
    """The first answer would have 1.3 million log-probabilities, which alone are more than the limit."""
    response = confined.request("POST", CHAT, MANY_SCORES | {"n": 128, "max_tokens": 480})
    assert response.status in (400, 503) and "memory" in response.json()["error"]["message"]
    assert len(confined.post(CHAT, **MANY_SCORES, n=128, max_tokens=30)["choices"]) == 128


@measures_memory
def test_experts_give_way_to_a_large_request_and_come_back(model):
    path, text = model(experts=160), "hello world\n" * 120_000
    budget = least_budget("serve", path, "-t", 1, "--port", 0) + 70
    with serve(path) as server:
        want = server.post("/tokenize", content=text), server.post(TEXT, **SMALL)["choices"]
    with serve(path, "--mem-budget", f"{budget}M") as server:
        assert "of the experts" in server.output()
        assert (server.post("/tokenize", content=text), server.post(TEXT, **SMALL)["choices"]) == want
        wait_until(lambda: server.metrics()["request_bytes"] == 0, "all memory to be given back")


def test_kept_prefixes_give_way_to_a_request(model):
    path = model(layers=1, heads=32, kv_heads=32)  # a position takes 16 KiB
    budget = least_budget("serve", path, "-t", 1, "--port", 0, "-c", 600) + 64
    large = {"content": "hello world\n" * 120_000}
    with serve(path, "--mem-budget", f"{budget}M", "-c", 600, "--prefix-cache", "1G") as server:
        for token in range(300, 307):
            server.post(TEXT, prompt=[token] * 500, max_tokens=1)
        assert_refused(server.request("POST", "/tokenize", large), 503, "try again")
        wait_until(lambda: server.request("POST", "/tokenize", large).status != 503, "the request to fit")
        server.post("/tokenize", **large)
        assert server.metrics()["kept_prefixes"] < 7


def test_a_small_request_overtakes_large_ones_which_stop_when_their_clients_leave():
    slow = encode_post("/tokenize", {"content": "l" * 7_900_000})  # one word, which takes seconds to merge
    with serve(SAMPLE) as server:
        with ExitStack() as stack:
            large = [stack.enter_context(server.connect(slow)) for _ in range(6)]
            wait_until(lambda: server.metrics()["request_bytes"] > 200 * MIB, "the merging to begin")
            server.post(TEXT, prompt="a", max_tokens=1)
            assert len(select.select(large, [], [], 0)[0]) < 6
        server.wait_for(request_bytes=0, connections=1)


def test_time_in_the_queue_counts_from_the_first_byte():
    data = encode_post(TEXT, SMALL)
    with serve(SAMPLE) as server, server.connect(data[:-1]) as late:
        wait_until(lambda: server.metrics()["request_bytes"], "the body to begin")
        meanwhile = server.post(TEXT, prompt="a", max_tokens=400, ignore_eos=True)["timings"]
        late.sendall(data[-1:])
        assert read_response(late).json()["timings"]["queue_s"] > meanwhile["decode_s"]


def write_batch(path, bodies):
    lines = [{"custom_id": str(i), "url": TEXT, "body": body} for i, body in enumerate(bodies)]
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return path


def answers_of(path):
    records = map(json.loads, path.read_text().splitlines())
    return {r["custom_id"]: r["response"] and r["response"]["body"]["choices"] for r in records}


@measures_memory
def test_many_samplers_of_a_large_vocabulary_stay_within_the_budget(model, tmp_path):
    bodies = [{"prompt": "a", "max_tokens": 3, "presence_penalty": 1, "ignore_eos": True}] * 256
    files = ["-i", write_batch(tmp_path / "in", bodies), "-o", tmp_path / "out"]
    report = run_json("batch", model(layers=1, vocab=151936), *files, "--mem-budget", "260M", "-np", 256, "--json")
    assert report["failed"] == 0 and report["memory"]["peak_bytes"] < 260 * MIB


def test_a_batch_puts_off_the_lines_that_do_not_fit_together(small, tmp_path):
    """Each choice has a copy of its prompt, so a line takes 0.7 MiB of about 5. The last line can never fit."""
    bodies = [{"prompt": [300] * 2100, "n": 40, "max_tokens": 1, "seed": 40 * i} for i in range(10)]
    lines = write_batch(tmp_path / "in", [*bodies, {"prompt": "a", "metadata": [5] * 200_000}])
    command = ["batch", small(), "-i", lines, "-np", 400, "-b", 256, "--json", "-o"]
    run_json(*command, tmp_path / "ample")
    run_json(*command, tmp_path / "short", "--mem-budget", f"{least_budget(*command, tmp_path / 'none') + 1}M")
    want = answers_of(tmp_path / "ample")
    del want["10"]
    assert answers_of(tmp_path / "short") == want | {None: None}


@measures_memory
@pytest.mark.slow
def test_attention_with_many_heads_at_a_great_depth_stays_within_the_budget(model):
    flags = ["-c", 70000, "-b", 64, "-p", 0, "-n", 2, "-d", 65536, "-r", 1, "--mem-budget", "200M", "-t", 2, "--no-limits"]
    report = run_json("bench", model("deepseek3", layers=1, heads=128), *flags, "--json", timeout=300)
    assert report["memory"]["peak_bytes"] < 200 * MIB
