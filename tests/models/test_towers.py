"""Pictures, through each kind of vision tower."""

import json
import os
import shutil
import subprocess

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from . import towers, vectors
from .test_written import two_devices

VECTORS = vectors.load("towers")
REPLY = ("-p", towers.TEXT, "-c", 512, "--chunk", 128, "-n", vectors.STEPS, "--logprobs", 20)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return towers.unpack(tmp_path_factory.mktemp("towers"))


def images(folder, question):
    paths = [towers.write_picture(folder, *size) for size in towers.QUESTIONS[question]]
    return [word for path in paths for word in ("--image", path)]


def measure(cli, folder, name, model, question, *flags):
    run = cli.greedy(*model, *images(folder, question), *REPLY, *flags)
    entry = VECTORS[name][question]
    assert towers.digest(run["prompt_tokens"]) == entry["prompt"]
    errors = vectors.errors([run], [entry])
    return errors.max() if len(errors) == 2 else np.inf


@pytest.mark.parametrize("name", towers.TOKENS)
@pytest.mark.parametrize("kind", ["checkpoint", "gguf"])
def test_both_files_agree_with_transformers(cli, tuned_plugin, folder, name, kind):
    model = towers.flags(folder, name, kind)
    runs = [(tuned_plugin, 1), (vectors.REFERENCE if kind == "gguf" else tuned_plugin, 0)]
    errors = [measure(cli, folder, name, model, at, "--plugin", plugin) for plugin, at in runs]
    print(f"greatest {max(errors):.4f}")
    assert max(errors) < vectors.FLOAT_TOLERANCE


def plant(checkpoint, model, path, value):
    """Copies a checkpoint to `model`, with a wrong value in its config.json."""
    shutil.copytree(checkpoint, model)
    inner = config = json.loads((model / "config.json").read_text())
    *steps, last = path.split(".")
    for step in steps:
        inner = inner[step]
    inner[last] = value
    (model / "config.json").write_text(json.dumps(config))
    return model


@pytest.mark.parametrize(
    ("name", "path", "value"),
    [
        ("qwen35", "text_config.rope_parameters.mrope_section", [5, 2, 1]),
        ("qwen35", "vision_config.rope_parameters.rope_theta", 1000),
        ("gemma4", "text_config.use_bidirectional_attention", None),
        ("gemma4", "text_config.sliding_window", 51),
        ("gemma4-small", "text_config.pad_token_id", 1),
    ],
)
def test_a_planted_fault_fails(cli, folder, tmp_path, name, path, value):
    model = plant(folder / name / "checkpoint", tmp_path / "model", path, value)
    assert measure(cli, folder, name, [model], 0) > vectors.FLOAT_TOLERANCE


@pytest.mark.parametrize(("name", "split"), [("qwen4exp", "tensor"), ("gemma4", "layer")])
def test_a_split_takes_pictures(cli, tuned_plugin, folder, name, split):
    model = towers.flags(folder, name, "gguf")
    error = measure(cli, folder, name, model, 1, *two_devices(tuned_plugin, split))
    assert error < vectors.FLOAT_TOLERANCE


def test_a_device_in_another_process_takes_pictures(cli, tuned_plugin, folder):
    device = [f"device.a.{key}" for key in (f"plugin={tuned_plugin}", "threads=1", "isolate=on")]
    flags = [word for each in device for word in ("--set", each)]
    model = towers.flags(folder, "gemma4", "gguf")
    assert measure(cli, folder, "gemma4", model, 0, *flags) < vectors.FLOAT_TOLERANCE


@pytest.mark.parametrize("name", ["smolvlm", "qwen4exp", "gemma4"])
def test_a_users_program(build, folder, tmp_path, name):
    settings = tmp_path / "sparkplug.ini"
    model = folder / name / "checkpoint"
    settings.write_text(
        f"[plugins]\nthreads = 1\n[speculation]\ndraft = 3\nmodel = {model}\n"
        f"[model]\nparallel = 4\nchunk = 128\npath = {model}\n"
    )
    names = {f"SPK_TEST_PICTURE_{at}": towers.write_picture(folder, 92, 60, at) for at in (0, 1)}
    names |= {"SPK_TEST_DISK": tmp_path / "cache"} if name == "smolvlm" else {}
    environment = os.environ | names | {"SPK_TEST_SETTINGS": settings}
    program = build / "tests/bin/picture_user"
    done = subprocess.run(program, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, ""), done.stdout


def test_an_mtp_block_drafts_after_pictures(cli, tuned_plugin, written_model, folder, tmp_path):
    """The tower is put on the text model that has such a block."""
    model = shutil.copytree(folder / "qwen4exp/checkpoint", tmp_path / "model")
    pair = [model, written_model("qwen4exp")["checkpoint"]]
    seeing, drafting = (load_file(each / "model.safetensors") for each in pair)
    weights = {name: each for name, each in seeing.items() if "visual" in name}
    weights |= {name: each for name, each in drafting.items() if "visual" not in name}
    save_file(weights, model / "model.safetensors")
    config, text = (json.loads((each / "config.json").read_text()) for each in pair)
    (model / "config.json").write_text(json.dumps(config | {"text_config": text["text_config"]}))
    flags = (*images(folder, 1), *REPLY, "--plugin", tuned_plugin, "-t", 1, "--draft")
    plain, drafted = (cli.greedy(model, *flags, count) for count in (0, 3))
    assert drafted["drafted"] > 0
    assert (drafted["tokens"], drafted["logprobs"]) == (plain["tokens"], plain["logprobs"])


def test_what_cannot_see_says_why(cli, folder, tmp_path):
    ask = (*images(folder, 0), "-p", "a")
    model = ("run", "-m", folder / "qwen35/model.gguf")
    assert "name the model's tower with --mmproj" in cli.refusal(*model, *ask)
    for file, words in [
        ("gemma4/mmproj.gguf", "not the tower of a qwen35 model"),
        ("qwen35/model.gguf", "it has no vision tower"),
    ]:
        assert words in cli.refusal(*model, *ask, "--mmproj", folder / file)
    assert "none.png" in cli.refusal(*model, "-p", "a", "--image", tmp_path / "none.png")


def test_the_plan_counts_the_tower_and_gives_it_up_to_fit(cli, tuned_plugin, folder):
    def plan(*flags):
        model = ("-m", folder / "gemma4/checkpoint", "-c", 512, "--json")
        done = cli("plan", *model, "--set", f"device.a.plugin={tuned_plugin}", *flags)
        return json.loads(done.stdout)["devices"][0]["bytes"], done.stderr

    (seeing, _), (blind, _) = plan(), plan("--no-mmproj")
    assert seeing > blind
    cramped, warning = plan("--set", f"device.a.memory={(seeing + blind) // 2}")
    assert cramped <= blind and "Pictures will be refused" in warning
