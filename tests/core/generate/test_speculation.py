"""Drafts, from whatever source, change the speed of a reply and no bit of it."""

import copy
import functools
import re

import numpy as np
import pytest
from models import trained
from support import tiny

RHYME = ("--raw", "-p", trained.PROMPT, "-c", 512, "--logprobs", 2)

# The target, and its drafter. A twin has its weights with some noise, so it is often right.
PAIRS = {
    "ngram for a dense model": ("dense", "--draft-source", "ngram"),
    "ngram for a hybrid": ("hybrid", "--draft-source", "ngram"),
    "mtp": ("hybrid",),
    "mtp, trimmed": ("hybrid", "--draft-vocabulary", 116),
    "a dense model for its twin": ("dense", "--draft-model", "dense twin"),
    "a hybrid for its twin": ("hybrid", "--draft-model", "hybrid twin"),
    "a model, trimmed": ("dense", "--draft-model", "dense", "--draft-vocabulary", 200),
}


def twin(model, noise):
    random, other = np.random.RandomState(0), copy.deepcopy(model)
    for values in other.weights.values():
        values += np.float32(noise * values.std() * random.standard_normal(values.shape))
    return other


@pytest.fixture(scope="module")
def run(cli, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    dense, hybrid = tiny.build("qwen2", num_hidden_layers=2), trained.load()
    models = {"dense": dense, "dense twin": twin(dense, 0.05)}
    models |= {"hybrid": hybrid, "hybrid twin": twin(hybrid, 0.35)}
    models["stranger"] = tiny.build("qwen2", seed=7, num_hidden_layers=1)
    paths = {name: tiny.write_gguf(models[name], folder / name) for name in models}

    @functools.cache
    def generate(*flags):
        model, *flags = (paths.get(each, each) for each in flags)
        drafts = any(str(each).startswith("--draft") for each in flags)
        return cli.greedy(model, *RHYME, "-n", 256, *flags, *([] if drafts else ["--draft", "off"]))

    return generate


def assert_same(drafted, plain):
    assert len(plain["tokens"]) == 256 and plain["drafted"] == 0
    assert (drafted["tokens"], drafted["logprobs"]) == (plain["tokens"], plain["logprobs"])


@pytest.mark.parametrize("name", PAIRS)
def test_greedy_output_is_identical_at_every_depth(run, name):
    target, *drafter = PAIRS[name]
    for depth in range(1, 9):
        drafted = run(target, *drafter, "--draft", depth)
        assert_same(drafted, run(target))
        assert 0 < drafted["accepted"] < drafted["drafted"] + (depth < 3), "some stand, some fall"
        assert max(len(each["tokens"]) for each in drafted["drafts"]) == depth
    assert_same(run(target, *drafter, "--draft", "auto"), run(target))


@pytest.mark.parametrize("name", PAIRS)
@pytest.mark.parametrize(
    "sampling",
    [
        (
            "--temp",
            3,
            "--top-p",
            1,
            "--min-p",
            0,
            "--presence-penalty",
            0.3,
            "--frequency-penalty",
            0.05,
        ),
        ("--temp", 2.5, "--top-k", 0, "--top-p", 1, "--min-p", 0, "--kv", "int8"),
    ],
    ids=["penalties", "whole rows"],
)
def test_sampled_output_is_identical(run, name, sampling):
    target, *drafter = PAIRS[name]
    plain = run(target, *sampling, "--seed", 1)
    assert plain["tokens"] != run(target)["tokens"]
    assert_same(run(target, *drafter, *sampling, "--seed", 1, "--draft", 4), plain)


@pytest.mark.parametrize("pair", [("dense", "hybrid"), ("hybrid", "dense")])
def test_a_drafter_may_be_of_the_other_kind(run, pair):
    for depth in (1, 8):
        assert_same(run(pair[0], "--draft-model", pair[1], "--draft", depth), run(pair[0]))


@pytest.mark.parametrize("name", ["dense", "hybrid"])
def test_a_model_that_drafts_for_itself_is_always_right_even_when_sampling(run, name):
    """A drafter chooses among its 64 likeliest tokens, so the model must keep to those too."""
    drafted = run(
        name, "--draft-model", name, "--draft", 5, "--temp", 1, "--top-k", 40, "--seed", 2
    )
    assert drafted["accepted"] == drafted["drafted"] > 200


def test_under_auto_lookups_are_long_and_stand_in_for_a_useless_draft_model(run):
    """The penalty holds the reply to a loop, of which the draft model knows nothing. Drafts that
    are always right are tried at length, whatever the steps' times."""
    looping = ("dense", "--frequency-penalty", -2)
    both = run(*looping, "--draft-model", "stranger")
    assert_same(both, run(*looping))
    assert both["accepted"] > 8 and max(len(each["tokens"]) for each in both["drafts"]) > 8
    assert run(*looping, "--draft-model", "stranger", "--draft-source", "model")["accepted"] < 8


def test_a_drafter_that_is_rolled_back_drafts_as_a_fresh_one(cli, run, tmp_path):
    path = tiny.write_gguf(twin(trained.load(), 0.35), tmp_path / "twin.gguf")
    drafted = run("hybrid", "--draft-model", "hybrid twin", "--draft", 4)
    for each in drafted["drafts"][5:25]:
        ids = ",".join(map(str, drafted["prompt_tokens"] + drafted["tokens"][: each["at"]]))
        assert cli.greedy(path, "--prompt-tokens", ids, "-n", 4)["tokens"] == each["tokens"]


def test_a_trimmed_head_drafts_only_its_tokens_and_the_control_tokens(run):
    drafts = run(*PAIRS["a model, trimmed"], "--draft", 8)["drafts"]
    ids = {token for each in drafts for token in each["tokens"]}
    assert len(ids) > 10 and ids <= {*range(200), 257, 258, 259}


def test_a_drafter_that_cannot_serve_is_refused(cli, rhymer, tmp_path):
    other = tiny.build("qwen2", num_hidden_layers=1)
    ids = other.tokenizer["model"]["vocab"]
    ids.update(zip("abcd", [ids[each] for each in "dcba"], strict=True))
    path = tiny.write_gguf(other, tmp_path / "other.gguf")
    flags = ("run", "-p", "a", "-m")
    assert "another vocabulary, from token 97" in cli.refusal(*flags, rhymer, "-md", path)
    assert "absent.gguf: no such model" in cli.refusal(*flags, rhymer, "-md", "absent.gguf")
    assert "has no MTP block" in cli.refusal(*flags, path, "--draft-source", "mtp")


def test_drafts_are_on_unless_they_could_change_a_reply_or_a_measurement(cli, build, rhymer, run):
    drafted = cli.greedy(rhymer, *RHYME, "-n", 256)
    assert_same(drafted, run("hybrid"))
    assert any("logprobs" in each for each in drafted["drafts"]), "the MTP block has drafted"
    inexact = ("--plugin", build / "tests/lib/flawed-inexact.so")
    assert cli.greedy(rhymer, *RHYME, "-n", 32, *inexact)["drafted"] == 0
    bench = ("bench", "-m", rhymer, "-p", 8, "-n", 8, "-r", 1, "-t", 1, "-v")
    unasked, off, auto = (
        re.search("holds weights.*", cli(*bench, *flags).stderr)[0]
        for flags in ((), ("--draft", "off"), ("--draft", "auto"))
    )
    assert unasked == off != auto


def test_unasked_drafts_take_only_memory_that_is_spare(cli, rhymer):
    def capped(cap):
        device = ("--set", "device.cpu.plugin=cpu-generic", "--set", f"device.cpu.memory={cap}")
        return (*device, "-c", 2048, "--set", "model.prefix_cache=off")

    def plan(cap, *flags):
        told = cli.json("plan", "-m", rhymer, *capped(cap), *flags)
        return told["devices"][0]["bytes"], told["draft_source"]

    plain, lookups, mtp = (
        plan("1G", *flags)[0] for flags in (("--draft", "off"), ("--draft-source", "ngram"), ())
    )
    assert plain < lookups < mtp
    assert [plan(cap) for cap in (plain, lookups, mtp)] == [
        (plain, None),
        (lookups, "ngram"),
        (mtp, "mtp"),
    ]
    flags = ("run", "-m", rhymer, "-p", "a", "-n", 8, *capped(plain))
    assert "no room to spare" in cli(*flags).stderr
    assert "does not fit" in cli.refusal(*flags, "--draft", "auto")


def test_the_default_head_is_trimmed_until_the_text_needs_the_whole_one(cli, tmp_path):
    """A third of this vocabulary is the bytes below 96, which leaves out the small letters."""
    path = tiny.write_gguf(tiny.build("qwen2", num_hidden_layers=2), tmp_path / "model.gguf")
    flags = ("--raw", "-n", 6, "--draft-model", path, "--draft", 5)
    for text, is_trimmed in (("ABC DEF " * 20, True), ("abc def " * 20, False)):
        first = cli.greedy(path, "-p", text, *flags)["drafts"][0]
        whole = cli.greedy(path, "-p", text, *flags, "--draft-vocabulary", 0)["drafts"][0]
        trimmed = cli.greedy(path, "-p", text, *flags, "--draft-vocabulary", 96)["drafts"][0]
        assert whole != trimmed and first == (trimmed if is_trimmed else whole)
