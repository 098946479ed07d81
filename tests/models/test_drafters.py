"""DFlash, DFlash2 and EAGLE-3, from checkpoints and from the converter's GGUF files."""

import json
import shutil

import numpy as np
import pytest

from . import drafters, vectors

VECTORS = vectors.load("drafters")
IDS = drafters.prompt_of("dflash")
KINDS = ["dflash", "dflash2", "eagle3"]
# The shared noise is most of each choice, so that random weights get some drafts accepted.
NOISY = ("--temp", 20, "--top-k", 0, "--top-p", 1, "--min-p", 0, "--seed", 1)


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    return drafters.unpack(tmp_path_factory.mktemp("drafters"))


def generate(build, plugin, target, drafter, count, *flags, ids=IDS):
    drafting = ("--draft-model", drafter) if drafter else ("--draft", "off")
    return vectors.generate(build, target, plugin, ids, count, "--chunk", 128, *drafting, *flags)


def errors(build, plugin, name, target, drafter):
    """Of each draft's log-probability, up to the first near tie that leads elsewhere."""
    count = drafters.drafts_of(name)
    run = generate(
        build,
        plugin,
        target,
        drafter,
        drafters.TOKENS + count + 1,
        "--draft",
        count,
        ids=drafters.prompt_of(name),
    )
    assert run["tokens"][: drafters.TOKENS] == [each["after"] for each in VECTORS[name]]
    found = []
    for own in (each for each in run["drafts"] if each["at"] <= drafters.TOKENS):
        theirs = VECTORS[name][own["at"] - 1]
        for i, token in enumerate(own["tokens"]):
            if token != theirs["tokens"][i]:
                found += [np.inf] * (theirs["leads"][i] > 2 * vectors.FLOAT_TOLERANCE)
                break
            found.append(abs(own["logprobs"][i] - theirs["logprobs"][i]))
    return np.array(found)


@pytest.mark.parametrize("name", drafters.TARGETS)
def test_both_files_draft_as_llama_cpp_does(build, plugin, written_model, paths, name):
    for kind, drafter in paths[name].items():
        # A drafter of either kind serves a target of either.
        target = written_model(drafters.TARGETS[name])["gguf" if "2" in name else kind]
        found = errors(build, plugin, name, target, drafter)
        print(f"{kind}: {len(found)} drafts, greatest error {found.max():.4f}")
        assert found.max() < vectors.FLOAT_TOLERANCE and len(found) >= 4 * drafters.drafts_of(name)


def changed(path, tmp_path, changes):
    folder = shutil.copytree(path, tmp_path / "drafter")
    config = json.loads((folder / "config.json").read_text())
    for key, value in changes.items():
        config[key] = config[key] | value if isinstance(value, dict) else value
    (folder / "config.json").write_text(json.dumps(config))
    return folder


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("dflash", {"is_causal": True}),
        ("dflash", {"dflash_config": {"target_layer_ids": [0, 1]}}),
        ("dflash-causal", {"sliding_window": 25}),
        ("dflash2", {"dflash_config": {"selector_top_k": 8}}),
        ("eagle3-speculators", {"norm_before_residual": False}),
    ],
)
def test_a_planted_fault_fails(build, tuned_plugin, written_model, paths, tmp_path, name, changes):
    drafter = changed(paths[name]["checkpoint"], tmp_path, changes)
    target = written_model(drafters.TARGETS[name])["gguf"]
    assert errors(build, tuned_plugin, name, target, drafter).max() > vectors.FLOAT_TOLERANCE


@pytest.mark.parametrize("name", KINDS)
def test_a_reply_stays_and_its_drafts_are_a_fresh_drafters(
    build, tuned_plugin, written_model, paths, name
):
    target, drafter = written_model("qwen35")["gguf"], paths[name]["gguf"]
    flags = (*NOISY, "--logprobs", 2)
    plain = generate(build, tuned_plugin, target, None, 150, *flags)
    for count in ("auto", 15, 3):
        run = generate(build, tuned_plugin, target, drafter, 150, *flags, "--draft", count)
        assert (run["tokens"], run["logprobs"]) == (plain["tokens"], plain["logprobs"])
    steps = zip(run["drafts"], run["drafts"][1:], strict=False)
    after_accepting = [later for earlier, later in steps if later["at"] > earlier["at"] + 1]
    assert len(after_accepting) >= 2
    for own in after_accepting[:2]:
        ids = IDS + run["tokens"][: own["at"] - 1]
        fresh = generate(build, tuned_plugin, target, drafter, 5, *NOISY, "--draft", 3, ids=ids)
        assert fresh["drafts"][0]["tokens"] == own["tokens"]
        assert fresh["drafts"][0]["logprobs"] == pytest.approx(own["logprobs"], abs=0.005)


@pytest.mark.parametrize("name", KINDS)
def test_verify_holds_with_several_streams(cli, written_model, paths, name):
    flags = ("-m", written_model("qwen35")["gguf"], "-md", paths[name]["gguf"], "-t", 1)
    told = cli("verify", *flags, "--spec-type", f"draft-{name}").stdout
    assert f"{name} drafts" in told


def test_a_drafter_that_cannot_serve_is_refused(cli, written_model, paths, tmp_path):
    def refusal(target, drafter, *flags):
        return cli.refusal("run", "-p", "a", "-m", target, "-md", drafter, *flags)

    target, dflash = written_model("qwen35")["gguf"], paths["dflash"]
    for path in dflash.values():
        assert "and this with --draft-model" in cli.refusal("run", "-p", "a", "-m", path)
        assert "enters layer 3, and" in refusal(written_model("llama")["gguf"], path)
    flags = ("-m", target, "-md", dflash["gguf"], "--spec-type", "draft-dflash2")
    assert "of the kind dflash." in cli.refusal("run", "-p", "a", *flags, status=2)
    eagle3 = paths["eagle3"]["gguf"]
    flags = ("-m", target, "-md", eagle3, "--draft-vocabulary", 99)
    assert "vocabulary of its own" in cli.refusal("run", "-p", "a", *flags, status=2)
    masked = changed(dflash["checkpoint"], tmp_path, {"dflash_config": {"mask_token_id": 288}})
    assert "mask token 288 is beyond" in refusal(target, masked)


@pytest.mark.unsanitized("the emulator switches stacks")
@pytest.mark.parametrize("name", ["dflash2-streams", "eagle3"])
def test_cuda_drafts_as_the_reference_and_its_reply_stays(cli, build, written_model, paths, name):
    """The taps must not change what the target fuses. A GPU rounds to 16 bits on the way."""
    target = written_model(drafters.TARGETS[name])["gguf"]
    flags = ("--prompt-tokens", ",".join(map(str, IDS[:9])), "-c", 64, "-n", 6, "--logprobs", 2)
    drafting = ("--draft-model", paths[name]["gguf"], "--draft", 4)
    gpu = ("--plugin", build / "tests/plugins/cuda/cuda-emulated.so")
    run = cli.greedy(target, *flags, *drafting, *gpu)
    assert run["devices"] == ["cuda-emulated"]
    assert run["logprobs"] == cli.greedy(target, *flags, "--draft", "off", *gpu)["logprobs"]
    expected = cli.greedy(target, *flags, *drafting, "--plugin", vectors.REFERENCE)["drafts"]
    for own, theirs in zip(run["drafts"], expected, strict=True):
        near = pytest.approx(theirs["logprobs"], abs=vectors.FLOAT_TOLERANCE)
        assert own == theirs | {"logprobs": near}
