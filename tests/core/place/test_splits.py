"""A model divided among devices gives what one device gives."""

import numpy as np
import pytest
from models import drafters
from support import tiny

REFERENCE = "cpu-generic"
# Three chunks of 128, the last one short.
PROMPT = ("--prompt-tokens", ",".join(str(n * n % 251) for n in range(300)), "--chunk", 128)
SHORT = ("--prompt-tokens", ",".join(str(n * n % 251) for n in range(70)))
REPLY = ("-n", 6, "--logprobs", 10)
FLOAT_TOLERANCE = 0.005

# Enough of everything for three ranks, and never a multiple of three.
WIDE = {"num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 32}
HYBRID = WIDE | {"head_dim": 128, "linear_num_key_heads": 4, "linear_num_value_heads": 8}
MIXTURE = {"moe_intermediate_size": 128}
DIVISIBLE = {
    "llama": {"hidden_size": 256, "num_attention_heads": 8, "num_key_value_heads": 4},
    "qwen2": {"num_attention_heads": 4, "num_key_value_heads": 4},
    "qwen3": WIDE,
    "qwen3moe": WIDE | MIXTURE,
    "qwen35": HYBRID,
    "qwen35moe": HYBRID | MIXTURE | {"shared_expert_intermediate_size": 160},
}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """files(architecture, kind) writes a model once."""
    written = {}

    def write(name, kind="gguf"):
        if (name, kind) not in written:
            model, folder = tiny.build(name, **DIVISIBLE[name]), tmp_path_factory.mktemp(name)
            written[name, kind] = (
                tiny.write_checkpoint(model, folder, dtype="F32")
                if kind == "checkpoint"
                else tiny.write_gguf(model, folder / "model.gguf")
            )
        return written[name, kind]

    return write


def assert_close(found, expected):
    assert found["tokens"] == expected["tokens"]
    errors = np.array(found["logprobs"])[..., 1] - np.array(expected["logprobs"])[..., 1]
    assert np.abs(errors).max() < FLOAT_TOLERANCE


@pytest.mark.parametrize("name", DIVISIBLE)
def test_a_pipelined_layer_split_is_bit_identical(cli, devices, tuned, files, name):
    flags = (*PROMPT, *REPLY, "--quant", "q8_0", "--kv", "int8")
    alone = cli.greedy(files(name), *flags, "--plugin", tuned)
    split = cli.greedy(files(name), *flags, *devices(*[tuned] * 3), "--split", "layer")
    assert split["devices"] == ["d0", "d1", "d2"]
    assert split["logprobs"] == alone["logprobs"]


@pytest.mark.parametrize("kind", ["gguf", "checkpoint"])
@pytest.mark.parametrize("name", DIVISIBLE)
def test_a_tensor_split_agrees_with_one_device(cli, devices, files, name, kind):
    alone = cli.greedy(files(name, kind), *SHORT, *REPLY, "--plugin", REFERENCE)
    for shares in ("d0:1,d1:1,d2:1", "d0:3,d1:1"):
        ranks = devices(*[REFERENCE] * shares.count(":"))
        split = cli.greedy(
            files(name, kind), *SHORT, *REPLY, *ranks, "--split", "tensor", "--shares", shares
        )
        assert len(split["devices"]) == shares.count(":")
        assert_close(split, alone)


def test_eight_ranks_agree_with_one_device(cli, devices, tmp_path):
    sizes = {"num_attention_heads": 8, "num_key_value_heads": 8, "intermediate_size": 288}
    model = tiny.build("qwen3", head_dim=32, vocab_size=640, **sizes)
    path = tiny.write_checkpoint(model, tmp_path, dtype="F32")
    split = cli.greedy(path, *SHORT, *REPLY, *devices(*[REFERENCE] * 8), "--split", "tensor")
    assert len(split["devices"]) == 8
    assert_close(split, cli.greedy(path, *SHORT, *REPLY, "--plugin", REFERENCE))


def test_penalties_and_whole_rows_reach_every_rank(cli, devices, files):
    sampling = ("--temp", 1.5, "--top-k", 0, "--top-p", 1, "--min-p", 0, "--seed", 5)
    for flags in (sampling, ("--temp", 0)):
        run = ("run", "-m", files("qwen3"), *SHORT, "-n", 60, "--ignore-eos", "--logprobs", 10)
        run += ("--presence-penalty", 2, *flags)
        split = cli.json(*run, *devices(REFERENCE, REFERENCE), "--split", "tensor")
        assert_close(split, cli.json(*run, "--plugin", REFERENCE))


@pytest.mark.parametrize("split", ["layer", "tensor"])
def test_speculation_stays_exact_across_unlike_plugins(cli, devices, tuned, files, split):
    flags = (*devices(tuned, REFERENCE), "--split", split, "--shares", "d0:1,d1:1", "--kv", "int8")
    flags += ("--quant", "q8_0", "--parallel", 2, "-n", 12, "--length", 70, "-c", 256)
    checks = cli.json("verify", "-m", files("qwen35moe"), *flags, status=None)["checks"]
    exact = [each for each in checks if each["name"].startswith(("speculation", "streams"))]
    assert [each["ok"] for each in exact] == [True] * 9
    assert exact[0]["source"] == "mtp"


@pytest.mark.parametrize("source", ["mtp", "mtp with both heads", "model", "eagle3", "dflash"])
def test_a_split_drafter_drafts_what_a_whole_one_does(
    cli, devices, files, written_model, tmp_path, source
):
    model = files("qwen35")
    flags = (*SHORT, "-n", 12, "--draft", 3)
    flags += ("--draft-vocabulary", 192) if source in ("mtp", "model") else ()
    if source in drafters.TARGETS:
        model = written_model("qwen35")["gguf"]
        flags += ("--draft-model", drafters.unpack(tmp_path)[source]["gguf"])
    flags += ("--draft-model", model) if source == "model" else ()
    alone = cli.greedy(model, *flags, "--plugin", REFERENCE)
    for split in ("layer", "tensor"):
        divided = cli.greedy(model, *flags, *devices(REFERENCE, REFERENCE), "--split", split)
        assert alone["drafts"]
        for own, whole in zip(divided["drafts"], alone["drafts"], strict=True):
            assert own == whole | {"logprobs": pytest.approx(whole["logprobs"], abs=0.005)}


@pytest.mark.unsanitized("a real model would take too long")
def test_a_tensor_split_costs_a_real_model_no_accuracy(cli, devices, tuned, real_model):
    def divergence(*flags):
        flags += (
            "--quant",
            "q8_0",
            "-n",
            2,
            "--length",
            64,
            "-c",
            128,
            "--parallel",
            1,
            "-p",
            "On",
        )
        report = cli.json("verify", "-m", real_model, *flags)
        return next(each["divergence"] for each in report["checks"] if REFERENCE in each["name"])

    if tuned == REFERENCE:
        pytest.skip("this machine has no tuned CPU plugin")
    split = divergence(*devices(tuned, tuned), "--split", "tensor")
    assert 0 < split <= 2 * divergence("--plugin", tuned)


@pytest.mark.parametrize(
    "split, words", [("tensor", "4 KV heads divide into only 4 parts"), ("layer", "has 3 layers")]
)
def test_more_devices_than_parts_is_refused(cli, devices, files, split, words):
    flags = (*SHORT, *devices(*[REFERENCE] * 5), "--split", split)
    message = cli.refusal("run", "-m", files("qwen3"), *flags)
    assert words in message and "fewer devices" in message
