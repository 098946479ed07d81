"""Drafts that the emulated GPU draws, and masks that it applies, are held to the host's own."""

import json
import re
from contextlib import closing

import pytest
from models import trained
from server_client import TEXT, Server
from support import tiny

PROFILE = "--set=device.cuda-emulated.profile=true"


@pytest.fixture(scope="module")
def gpu(build):
    return ("--plugin", build / "tests/plugins/cuda/cuda-emulated.so", PROFILE)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1}
    sizes |= {"num_attention_heads": 1, "num_key_value_heads": 1}
    return tiny.write_gguf(
        tiny.build("qwen3", **sizes), tmp_path_factory.mktemp("model") / "a.gguf"
    )


def launches(log, kernel):
    return sum(int(count) for count in re.findall(rf"(\d+) x +\S+ us +{kernel}", log))


def complete(cli, model, flags, requests):
    """Gives the replies, and the server's log."""
    with closing(Server(cli.program, ["-m", model, "-c", 256, "-t", 1, *flags])) as server:
        replies = [server.call(TEXT, request)[1] for request in requests]
        server.process.terminate()
        assert server.process.wait(60) == 0
        return replies, server.log()


def test_a_model_that_drafts_for_itself_draws_what_it_will_sample(cli, gpu, model):
    """A draw that differed from the host's would end its step's drafts early."""
    samplers = [
        {"temperature": 0},
        {"temperature": 2, "top_k": 41, "top_p": 1, "min_p": 0},
        {"temperature": 5, "top_k": 9, "top_p": 0.6, "min_p": 0},
        {"temperature": 5, "top_k": 0, "top_p": 0.2, "min_p": 0},
        {"temperature": 5, "top_k": 0, "top_p": 1, "min_p": 0.5},
    ]
    common = {"prompt": "ab", "n": 2, "max_tokens": 8, "ignore_eos": True, "seed": 1}
    drafting = ("--parallel", 2, "--draft-model", model, "--draft", 6, "--draft-vocabulary", 0)
    replies, log = complete(cli, model, [*gpu, *drafting], [common | each for each in samplers])
    for each in replies:
        assert each["timings"]["draft_n_accepted"] == each["timings"]["draft_n"] == 12
    assert launches(log, "draw") >= 5 * len(samplers)


def test_an_mtp_block_with_a_trimmed_head_drafts_as_on_the_host(cli, gpu, rhymer):
    flags = (
        "run",
        "-m",
        rhymer,
        "--raw",
        "-p",
        trained.PROMPT[:12],
        "-n",
        6,
        "-c",
        64,
        "--temp",
        0,
    )
    flags += ("--draft", 4, "--draft-vocabulary", 116, "--json", "--verbose")
    drawn, picked = (cli(*flags, *each) for each in (gpu, ("--plugin", "cpu-generic")))
    drafts, expected = (
        [each["tokens"] for each in json.loads(done.stdout)["drafts"]] for done in (drawn, picked)
    )
    assert drafts == expected
    assert launches(drawn.stderr, "draw") == sum(len(each) - 1 for each in drafts) >= 3


def test_after_a_constraint_has_overruled_a_draw_the_host_picks(cli, gpu, model):
    request = {"prompt": "ab", "max_tokens": 12, "temperature": 0, "regex": "[a-z]{99}"}
    drafting = ("--draft-model", model, "--draft", 4, "--draft-vocabulary", 0)
    [drafted], log = complete(cli, model, [*gpu, *drafting], [request])
    [plain], _ = complete(cli, model, [*gpu, "--draft", "off"], [request])
    assert drafted["choices"] == plain["choices"]
    assert drafted["timings"]["draft_n_accepted"] == drafted["timings"]["draft_n"] >= 7
    assert 1 <= launches(log, "draw") <= 3


def test_masked_rows_give_the_tokens_that_the_host_finds_in_whole_ones(cli, gpu, model):
    few, many = {"regex": "[xyz0é]{99}"}, {"regex": "[ -~]{99}"}
    hot = {"temperature": 3, "top_p": 1, "min_p": 0}
    cases = [
        few | hot | {"top_k": 0, "top_p": 0.7},
        few | hot | {"top_k": 2, "logit_bias": {"120": -1.5, "48": 1}},
        few | hot | {"top_k": 2, "repetition_penalty": 3},
        many | hot | {"top_k": 60, "presence_penalty": 2},
        many | hot | {"top_k": 0},
    ]
    requests = [{"prompt": "ab", "n": 3, "max_tokens": 7, "seed": 1} | each for each in cases]
    flags = ("--parallel", 3, "--draft", "off")
    replies, log = complete(cli, model, [*gpu, *flags], requests)
    expected, _ = complete(cli, model, ["--plugin", "cpu-generic", *flags], requests)
    assert [each["choices"] for each in replies] == [each["choices"] for each in expected]
    assert launches(log, "pick +of masked rows") >= 4 * len(cases)
