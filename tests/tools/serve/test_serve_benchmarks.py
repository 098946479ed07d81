"""The benchmarks that take any server, in sizes too small to time anything."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import timed_client


@pytest.fixture(scope="module")
def server(serve_module, dense):
    return serve_module(dense)


def benchmark(server, name, *flags, status=0):
    script = Path(timed_client.__file__).with_name(f"{name}.py")
    command = [sys.executable, script, f"{server.url}/v1", "--logprobs", *map(str, flags)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done.stderr if status else json.loads(done.stdout)


def test_the_serving_load_sends_what_it_says(server):
    before = server.metrics()
    summary = benchmark(server, "serving_load", "--clients", 3, "--rounds", 2, "--reply", 10)
    after = server.metrics()
    assert summary["requests"] == 6 and summary["tokens_per_second"] > 0
    assert 6 * 5 <= after["generated_tokens_total"] - before["generated_tokens_total"] - 4 <= 6 * 15
    assert after["cached_tokens_total"] == before["cached_tokens_total"]


def test_the_long_prompt_gives_its_ratios_or_the_servers_refusal(server):
    summary = benchmark(server, "long_prompt", "--prompt", 300, "--short", 2, "--reply", 4)
    assert 0 < summary["short_time_median"] <= summary["short_time_worst"]
    assert "exceeds" in benchmark(server, "long_prompt", "--prompt", 5000, "--reply", 4, status=1)


def test_a_recorded_conversation_is_replayed_turn_by_turn(server, tmp_path):
    messages = [{"role": role, "content": role * 40} for role in ["user", "assistant"] * 3]
    path = tmp_path / "recorded.json"
    path.write_text(json.dumps({"messages": messages}), encoding="utf-8-sig")
    flags = ("--conversation", path, "--reply", 1)
    before = server.metrics()["cached_tokens_total"]
    summary = benchmark(server, "agent_replay", *flags)["all"]
    cached = server.metrics()["cached_tokens_total"] - before
    assert summary["requests"] == 3 and cached > 0
    assert summary["reused"] == pytest.approx(cached / summary["prompt_tokens"], abs=1e-4)
    path.write_text("[]")
    assert "cannot replay" in benchmark(server, "agent_replay", *flags, status=1)
