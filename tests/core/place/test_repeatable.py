"""The same command gets the same placement, whatever the timings and the free memory say."""

import json

import pytest
from support import tiny

REFERENCE = "cpu-generic"
SIZES = {"num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 32, "num_hidden_layers": 6}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny.write_gguf(tiny.build("qwen3", **SIZES), tmp_path_factory.mktemp("m") / "m.gguf")


@pytest.fixture
def busy(cli, monkeypatch, model):
    """Runs a command while the flawed plugin's device of that number is slowed, as by other work.

    Gives its JSON and its notices."""

    def run(number, command, *flags):
        monkeypatch.setenv("SPK_TEST_BUSY", str(number))
        if command == "run":
            flags += ("--prompt-tokens", "1,2,3", "-n", 2, "--temp", 0, "--logprobs", 5)
        done = cli(command, "-m", model, "-c", 128, *flags, "--json")
        return json.loads(done.stdout), done.stderr

    return run


@pytest.fixture
def unlike(cli, devices):
    return devices(cli.flawed_plugin, REFERENCE)


def parts(plan):
    return [each["layers"] + each["share"] for each in plan["devices"]]


def kept_file(tmp_path):
    (path,) = (tmp_path / "state/sparkplug/measurements").iterdir()
    return path


@pytest.mark.parametrize("split, part", [("tensor", 1), ("layer", 3)])
def test_like_devices_get_like_shares(cli, busy, devices, split, part):
    plan, _ = busy(2, "plan", *devices(cli.flawed_plugin, cli.flawed_plugin), "--split", split)
    assert parts(plan) == [part, part]


@pytest.mark.parametrize("split", ["tensor", "layer", "auto"])
def test_unlike_devices_keep_their_shares(busy, unlike, tmp_path, split):
    flags = (*unlike, "--split", split)
    first, _ = busy(0, "run", *flags)
    assert busy(1, "run", *flags)[0]["logprobs"] == first["logprobs"]
    plans = [busy(number, "plan", *flags)[0] for number in (0, 1)]
    assert [parts(each) for each in plans] == [parts(plans[0])] * 2
    assert plans[0]["options"] == plans[1]["options"]
    assert str(kept_file(tmp_path)) in busy(0, "plan", *flags)[1]


def set_speeds(path, *speeds):
    kept = json.loads(path.read_text())
    for device, speed in zip(kept["devices"], speeds, strict=False):
        device["alone"] = device["together"] = {"bandwidth": speed, "arithmetic": speed}
    path.write_text(json.dumps(kept))


def test_plan_tells_of_speeds_that_no_longer_hold(busy, unlike, tmp_path):
    flags = (*unlike, "--split", "tensor")
    busy(0, "plan", *flags)
    set_speeds(kept_file(tmp_path), 1e11, 1e9)
    plan, notices = busy(1, "plan", *flags)
    assert parts(plan) == [100, 1] and "would give another placement" in notices


def test_another_setup_is_measured_for_itself(cli, busy, devices, unlike, tmp_path):
    for flags in (unlike, (*unlike, "-t", 2), devices(REFERENCE, cli.flawed_plugin), unlike):
        busy(0, "plan", *flags, "--split", "layer")
    assert len(list((tmp_path / "state/sparkplug/measurements").iterdir())) == 3


def test_a_cut_moves_only_when_memory_changes_much(busy, unlike, monkeypatch, tmp_path):
    """The first device is much the faster, so it gets all the layers that it can hold."""
    flags = (*unlike, "--split", "layer")
    busy(0, "plan", *flags)
    set_speeds(kept_file(tmp_path), 1e9, 1e7)
    roomy = busy(0, "plan", *flags)[0]["devices"][0]
    layer = roomy["weight_bytes"] // roomy["layers"]

    def cut(spare):
        monkeypatch.setenv("SPK_TEST_MEMORY", str((128 << 20) + roomy["bytes"] + spare))
        plan, notices = busy(0, "plan", *flags)
        assert plan["fits"]
        return parts(plan)[0], "divided anew" in notices

    assert roomy["layers"] == 5
    spares = (0, -1, 0, layer, 64 << 20, 0)
    assert [cut(each) for each in spares] == [
        (5, False), (4, True), (4, False), (4, False), (5, True), (5, False)
    ]  # fmt: skip


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[: len(text) // 2],
        lambda text: text.replace('"version": 1', '"version": 2'),
        lambda text: text.replace('"link": ', '"link": -'),
    ],
)
def test_a_damaged_file_costs_a_notice(busy, unlike, tmp_path, damage):
    busy(0, "run", *unlike)
    path = kept_file(tmp_path)
    path.write_text(damage(path.read_text()))
    assert f"measured anew: {path}" in busy(0, "run", *unlike)[1]
    assert "anew" not in busy(0, "run", *unlike)[1]


def test_a_folder_that_cannot_be_written_costs_a_notice(busy, unlike, tmp_path):
    (tmp_path / "state").write_text("")
    reply, notices = busy(0, "run", *unlike)
    assert len(reply["tokens"]) == 2 and "speeds are not kept" in notices
    assert "speeds" not in busy(0, "run", *unlike, "--split", "layer", "--shares", "d0:1,d1:1")[1]
