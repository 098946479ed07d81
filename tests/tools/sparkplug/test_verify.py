"""`sparkplug verify` passes rounding, and fails each planted fault in the check that is for it."""

import re

import pytest
from models import trained
from support import tiny

PREFILL, DECODE = "prefill against cpu-generic", "decode against cpu-generic"
STREAMS, NODE = "streams side by side", "first node that differs"
CACHE, EXACT_CACHE = "prefix cache", "prefix cache, bit for bit"
DRAFTS = [f"speculation at K = {drafts}" for drafts in range(1, 9)]
# Two pages and a little, without room for chunks.
BRIEF = ("--length", 130, "-c", 256, "--chunk", 256)
BRIEFEST = ("--length", 33, "-c", 128, "--parallel", 1)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    hybrid = tiny.build("qwen35moe-wide", num_hidden_layers=2, full_attention_interval=2)
    rounded = {"qwen3": tiny.build("qwen3"), "qwen35moe": hybrid, "touchy": tiny.build("qwen35moe")}
    small = {"dense": tiny.smallest("qwen3"), "hybrid": tiny.smallest("qwen35")}
    return {name: tiny.write_gguf(small[name], folder / name) for name in small} | {
        name: tiny.write_gguf(rounded[name], folder / name, tiny.quantized("Q8_0"))
        for name in rounded
    }


@pytest.fixture
def verify(cli, models):
    """Gives the checks by name."""

    def run(name, *flags, **options):
        result = cli.json("verify", "-m", models[name], "-t", 1, "-n", 6, *flags, **options)
        assert result["ok"] == all(each["ok"] for each in result["checks"])
        return {each["name"]: each for each in result["checks"]}

    return run


def failed(checks):
    return [name for name in checks if not checks[name]["ok"]]


def test_a_sound_setup_passes_every_check(cli, rhymer):
    result = cli.json("verify", "-m", rhymer, "-t", 1, "-np", 3, "-p", trained.PROMPT, "-n", 40)
    checks = {each["name"]: each for each in result["checks"]}
    assert result["ok"] and not failed(checks)
    assert {PREFILL, DECODE, STREAMS, CACHE, "chunked prefill", NODE} < checks.keys()
    assert [name for name in checks if checks[name].get("skipped")] == [EXACT_CACHE, "split"]
    assert (checks[DECODE]["first_position"], checks[DECODE]["last_position"]) == (0, 279)
    for name in DRAFTS:
        check = checks[name]
        assert check["source"] == "mtp" and 0 < check["accepted"] <= check["drafted"]


def test_what_did_not_run_is_skipped_with_its_reason(cli, models):
    flags = ("-m", models["dense"], "-t", 1, "-n", 2, *BRIEFEST, "--set", "model.prefix_cache=off")
    skipped = dict(re.findall(r"(?m)^skipped (.*?): (.*)", cli("verify", *flags).stdout))
    assert list(skipped) == [*DRAFTS, STREAMS, "chunked prefill", CACHE, "split"]
    assert "--parallel" in skipped[STREAMS] and "is off" in skipped[CACHE]


@pytest.mark.parametrize("name", ["qwen3", "touchy"])
def test_rounding_is_not_taken_for_a_fault(verify, name):
    assert not failed(verify(name, *BRIEF))


@pytest.mark.unsanitized("a real model would take too long")
def test_the_real_model_passes(cli, real_model):
    """Its log-probabilities feel 8-bit activations far more than those of random weights do."""
    flags = ("--quant", "q8_0", "-n", 2, *BRIEFEST, "-p", "Monday, Tuesday, Wednesday")
    assert cli.json("verify", "-m", real_model, "-t", 1, *flags)["ok"]


@pytest.mark.parametrize(
    ("name", "op", "layer"),
    [("qwen3", "attention", 0), ("touchy", "gate", 0), ("qwen35moe", "rope", 1)],
)
def test_a_wrong_kernel_is_named(verify, name, op, layer):
    checks = verify(name, *BRIEFEST, flaw=op, status=1)
    assert (checks[NODE]["op"], checks[NODE]["layer"]) == (op, layer)
    assert checks[DECODE]["ok"] == (name == "qwen35moe"), "its answers hardly change"


@pytest.mark.parametrize(
    ("name", "flaw", "flags", "expected"),
    [
        ("dense", "silent-from-76", BRIEF, [PREFILL, DECODE, NODE]),
        ("hybrid", "silent-from-76", BRIEF, [PREFILL, DECODE, NODE]),
        ("dense", "silent-third-page", ("-c", 300, "--chunk", 512), [PREFILL, DECODE, NODE]),
        ("dense", "silent-late-decode", ("-c", 300, "--length", 280, "--chunk", 512),
         ["prefill against decode", DECODE, NODE]),
        ("dense", "silent-long-chunk", ("--length", 33, "--chunk", 128), ["chunked prefill"]),
        ("dense", "first-stream", BRIEF, [STREAMS]),
        ("hybrid", "first-stream", BRIEF, [STREAMS]),
        ("dense", "cached-pages", BRIEF, [EXACT_CACHE]),
        ("hybrid", "no-snapshot", BRIEF, [CACHE]),
        ("hybrid", "no-rollback", (*BRIEFEST, "-n", 16), DRAFTS),
        ("hybrid", "state-lost", BRIEF, ["prefill against decode", PREFILL, NODE]),
        ("dense", "variance", BRIEFEST, DRAFTS),
    ],
)  # fmt: skip
def test_a_planted_fault_fails_its_checks(verify, name, flaw, flags, expected):
    assert failed(verify(name, *flags, flaw=flaw, status=1)) == expected


def test_either_bound_fails_a_check_by_itself(cli, verify, rhymer):
    check = verify("dense", *BRIEF, flaw="silent-page-start", status=1)[PREFILL]
    assert not check["ok"] and check["median_error"] < check["tolerance"]
    flags = ("verify", "-m", rhymer, "-t", 1, "-n", 2, *BRIEFEST, "-p", trained.rhyme(0, 2)[:40])
    checks = cli.json(*flags, flaw="rope", status=1)["checks"]
    check = next(each for each in checks if each["name"] == PREFILL)
    assert not check["ok"] and check["divergence"] < check["divergence_tolerance"]


@pytest.mark.parametrize("flaw", ["", "first-stream"])
def test_streams_are_checked_without_row_invariance(cli, verify, monkeypatch, flaw):
    monkeypatch.setattr(cli, "flawed_plugin", cli.flawed_plugin.with_name("flawed-inexact.so"))
    checks = verify("dense", *BRIEF, flaw=flaw or "none", status=int(bool(flaw)))
    assert checks["speculation"]["skipped"] and "skipped" not in checks[STREAMS]
    assert failed(checks) == [STREAMS] * bool(flaw)


@pytest.mark.parametrize(
    ("split", "flaw", "expected"),
    [
        ("tensor", "", []),
        ("tensor", "silent-second-rank", [PREFILL, DECODE, "split", NODE]),
        ("layer", "silent-from-76", [PREFILL, DECODE, "split", NODE]),
    ],
)
def test_the_split_in_use_is_checked(cli, verify, monkeypatch, split, flaw, expected):
    line = cli.line
    monkeypatch.setattr(
        cli, "line", lambda words, _: (line(words)[0], line(words, flaw)[1])
    )  # the flaw, without --plugin
    flags = (
        "--set",
        "device.a.plugin=cpu-generic",
        "--set",
        f"device.b.plugin={cli.flawed_plugin}",
    )
    flags += ("--split", split, "--shares", "a:1,b:1", *BRIEF)
    checks = verify("dense", *flags, status=int(bool(flaw)))
    assert checks["split"]["split"] == split and failed(checks) == expected
