"""Schemas that are costly to enforce. tests/unit/test_constraint_limits.c counts their work."""

import re

import pytest

from served import TEXT
from serving import assert_refused, byte_token, serve


@pytest.fixture(scope="module")
def server(small):
    with serve(small(), "-c", 512) as server:
        yield server


def request_for(pattern, **fields):
    wanted = {"type": "json_object", "schema": {"type": "string", "pattern": pattern}}
    return {"prompt": "a", "response_format": wanted, "seed": 1, "logit_bias": {byte_token(ord("a")): 100}, **fields}


def test_many_choices_follow_a_repeat_of_what_may_be_empty(server):
    choices = server.post(TEXT, **request_for("(.?){20000}x", n=15, max_tokens=60))["choices"]
    assert [bool(re.fullmatch(r'\s*".*a{30}', c["text"])) for c in choices] == [True] * 15


def test_a_reply_that_takes_too_much_work_fails_and_the_server_goes_on(server):
    request = request_for("(" * 100 + ".?" + "){2}" * 100, max_tokens=200)
    assert_refused(server.request("POST", TEXT, request), 400, "too much work to enforce")
    assert server.post(TEXT, **request_for("a{3}", max_tokens=60))["choices"][0]["text"].strip() == '"aaa"'
