"""Requests in any valid JSON are taken, unless their values would take too much memory."""

import json
import re
from pathlib import Path

import pytest
from server_client import CHAT, TEXT

MIB = 1 << 20
PLAIN = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1}


@pytest.fixture(scope="module")
def server(serve_module, dense):
    return serve_module(dense, "-c", 512)


def test_odd_strings_and_numbers_are_taken(server):
    def prompt_tokens(text, **more):
        status, reply = server.call(
            CHAT, PLAIN | {"messages": [{"role": "user", "content": text}]} | more
        )
        assert status == 200, reply
        return reply["usage"]["prompt_tokens"]

    assert prompt_tokens("cut \ud83d") == prompt_tokens("cut \ufffd")
    assert prompt_tokens("a\0b", seed=2**64 - 1, metadata={"\0": 10**30}) > prompt_tokens("a")
    assert server.call(CHAT, PLAIN | {"messages": [{"role": "user", "content": 2**64}]})[0] == 400


@pytest.mark.unsanitized("it measures memory")
def test_a_request_of_countless_values_is_refused_unparsed(serve, dense):
    def peak():
        status = Path(f"/proc/{server.process.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) << 10

    server = serve(dense, "-c", 512)
    before = peak()
    status, reply = server.call(CHAT, b'{"messages": [' + b"{}," * (5 * MIB) + b"{}]}")
    assert status == 400 and "32 MiB or 3 times" in reply["error"]["message"]
    assert peak() - before < 4 * 15 * MIB


def test_no_real_request_meets_that_limit(server):
    call = {"id": "call_1", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    turn = [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": "ok"}]
    fields = {f"p{n}": {"type": "string", "description": "A field."} for n in range(20)}
    tool = {"type": "function", "function": {"name": "f", "parameters": {"properties": fields}}}
    large = {"history": turn * 5000, "tools": [tool] * 1000}
    assert server.call(CHAT, PLAIN | {"metadata": large})[0] == 200
    ids = [n * 7919 % 150000 for n in range(1 << 20)]
    body = json.dumps({"prompt": [1], "max_tokens": 1, "metadata": ids}, separators=",:")
    assert server.call(TEXT, body.encode())[0] == 200
