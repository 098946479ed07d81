"""`sparkplug plan`, and what the planner admits and refuses."""

import json
import math
import re

import gguf
import pytest
from support import tiny

GIB = 1 << 30
RESIDENT = ("--set", "model.mmap_experts=off")
Q4_K, F32 = gguf.GGMLQuantizationType.Q4_K, gguf.GGMLQuantizationType.F32


def write_hollow_mixture(path, layers, context=40960):
    """Qwen3-235B-A22B's sizes in Q4_K, with a hole where the weights would be."""
    width, experts, hidden, vocabulary = 4096, 128, 1536, 151936
    writer = gguf.GGUFWriter(path, "qwen3moe")
    sizes = {"block_count": layers, "context_length": context, "embedding_length": width}
    sizes |= {"attention.head_count": 64, "attention.head_count_kv": 4, "expert_count": experts}
    sizes |= {"attention.key_length": 128, "expert_used_count": 8}
    for key, value in (sizes | {"expert_feed_forward_length": hidden}).items():
        writer.add_uint32(f"qwen3moe.{key}", value)
    writer.add_layer_norm_rms_eps(1e-6)
    shapes = {"token_embd": (vocabulary, width), "output": (vocabulary, width)}
    shapes["output_norm"] = (width,)
    layer = {"attn_norm": (width,), "ffn_norm": (width,), "ffn_gate_inp": (experts, width)}
    layer |= {"attn_q_norm": (128,), "attn_k_norm": (128,), "attn_q": (8192, width)}
    layer |= {"attn_k": (512, width), "attn_v": (512, width), "attn_output": (width, 8192)}
    layer |= {f"ffn_{name}_exps": (experts, hidden, width) for name in ("gate", "up")}
    layer["ffn_down_exps"] = (experts, width, hidden)
    shapes |= {f"blk.{i}.{name}": shape for i in range(layers) for name, shape in layer.items()}
    total = 0
    for name, shape in shapes.items():
        kind = F32 if len(shape) == 1 or name.endswith("_inp") else Q4_K
        size = math.prod(shape) * 4 if kind == F32 else math.prod(shape) // 256 * 144
        writer.add_tensor_info(f"{name}.weight", shape, None, size, raw_dtype=kind)
        total += size
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    with open(path, "r+b") as file:
        file.truncate(path.stat().st_size + 32 + total)
    return total


def test_a_235b_mixture_needs_two_sparks(cli, tmp_path):
    path = tmp_path / "235b.gguf"
    weights = write_hollow_mixture(path, layers=94)
    one = cli("plan", "-m", path, "--as-host", "gb10", "--json", *RESIDENT, status=1)
    assert json.loads(one.stdout)["fits"] is False
    assert "does not fit gb10-1" in one.stderr and "add a device" in one.stderr
    fitting = float(re.search(r"Weights of ([\d.]+) GiB would fit", one.stderr)[1])
    assert 0.98 < fitting * GIB / json.loads(one.stdout)["devices"][0]["available_bytes"] < 1
    assert "at least 2 like this one" in one.stderr

    mapped = cli("plan", "-m", path, "--as-host", "gb10", "--json")
    assert "stay in the file" in mapped.stderr and "the rest from the file" in mapped.stderr
    plan = json.loads(mapped.stdout)
    assert (plan["fits"], plan["decode_tps"]) == (True, None)
    assert 0.7 < plan["devices"][0]["bytes"] / plan["devices"][0]["available_bytes"] < 0.9

    two = cli.json("plan", "-m", path, "--as-host", "gb10", "--as-host", "gb10", "-c", 32768)
    assert (two["fits"], two["split"]) == (True, "tensor")
    assert [each["name"] for each in two["devices"]] == ["gb10-1", "gb10-2"]
    for each in two["devices"]:
        assert each["weight_bytes"] == pytest.approx(weights / 2, rel=0.005)
        assert each["kv_bytes"] == 94 * 2 * (2 * 128 * 2) * 32768
        assert each["bytes"] <= each["available_bytes"]


def test_by_default_all_streams_share_one_whole_context(cli, tmp_path):
    write_hollow_mixture(tmp_path / "model.gguf", layers=10)
    plan = cli.json("plan", "-m", tmp_path / "model.gguf", "--as-host", "gb10", "--parallel", 4)
    assert (plan["context"], plan["parallel"]) == (40960, 4)


@pytest.mark.parametrize(("gpu_memory", "share"), [(0, 0.5), (80 * GIB, 0.85)])
def test_a_fitted_cache_leaves_half_of_shared_memory(cli, tmp_path, gpu_memory, share):
    write_hollow_mixture(tmp_path / "model.gguf", layers=20, context=1 << 22)
    host = json.loads(cli("probe", "--dump-host", "--as-host", "gb10").stdout)
    host["gpus"][0]["memory"] = gpu_memory
    (tmp_path / "host.json").write_text(json.dumps(host))
    plan = cli.json("plan", "-m", tmp_path / "model.gguf", "--as-host", tmp_path / "host.json")
    (device,) = plan["devices"]
    left = device["available_bytes"] - device["bytes"] + device["kv_bytes"]
    assert device["kv_bytes"] / left == pytest.approx(share, abs=0.01)


def host_file(cli, path, available):
    host = json.loads(cli("probe", "--dump-host", "--as-host", "gb10").stdout)
    path.write_text(json.dumps(host | {"name": path.stem, "memory_available": available}))
    return "--as-host", path


def test_layers_move_to_the_node_that_has_room(cli, tmp_path):
    path = tmp_path / "model.gguf"
    write_hollow_mixture(path, layers=40)
    small = host_file(cli, tmp_path / "small.json", 16 * GIB)
    large = host_file(cli, tmp_path / "large.json", 48 * GIB)
    for split in ("layer", "tensor"):
        plan = cli.json("plan", "-m", path, *small, *large, "--split", split)
        assert plan["fits"] and plan["split"] == split
        assert all(each["bytes"] <= each["available_bytes"] for each in plan["devices"])


def test_a_refusal_names_a_context_that_fits(cli, tmp_path):
    path = tmp_path / "model.gguf"
    write_hollow_mixture(path, layers=8)
    host = host_file(cli, tmp_path / "host.json", 12 * GIB + 3 * GIB // 16)
    flags = ("plan", "-m", path, *host, "--parallel", 8, *RESIDENT)
    advice = cli(*flags, "-c", 262144, status=1).stderr
    context = int(advice.split("Use -c ")[1].split()[0])
    assert cli.json(*flags, "-c", context)["fits"]
    assert cli(*flags, "-c", context + 1024, status=1)
    assert context // 2 < cli.json(*flags)["context"] < context


def test_the_pool_of_snapshots_is_sized_in_bytes(cli, tmp_path):
    state = {"linear_key_head_dim": 256, "linear_value_head_dim": 256}  # 4.6 MiB in all
    path = tiny.write_gguf(tiny.build("qwen35", **state), tmp_path / "model.gguf")
    flags = ("plan", "-m", path, "--as-host", "gb10", "--set")
    none, some = (
        cli.json(*flags, setting)["devices"][0]["bytes"]
        for setting in ("model.prefix_cache=off", "model.snapshot_memory=100M")
    )
    assert 95 << 20 < some - none <= 100 << 20
    assert "less than one snapshot" in cli(*flags, "model.snapshot_memory=1M", status=2).stderr
    small = host_file(cli, tmp_path / "host.json", GIB)
    refusal = cli(*flags[:3], *small, "--set", "model.snapshot_memory=2G", status=1).stderr
    assert "smaller model.snapshot_memory" in refusal


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    sizes = {"hidden_size": 512, "intermediate_size": 2048, "num_hidden_layers": 8}
    return tiny.write_gguf(tiny.build("qwen3", **sizes), tmp_path_factory.mktemp("m") / "m.gguf")


def test_a_model_runs_on_two_devices_that_each_hold_60_percent(cli, devices, tuned, model):
    prompt = ("--prompt-tokens", "1,2,3", "-n", 4, "-c", 128)
    cap = int(
        0.6 * cli.json("plan", "-m", model, *devices(tuned), "-c", 128)["devices"][0]["bytes"]
    )
    message = cli.refusal("run", "-m", model, *prompt, *devices(tuned, memory=cap))
    assert "does not fit d0" in message
    expected = cli.greedy(model, *prompt, "--plugin", tuned)["tokens"]
    for split in ("auto", "layer", "tensor"):
        flags = (*devices(tuned, tuned, memory=cap), "--split", split)
        plan = cli.json("plan", "-m", model, *flags, "-c", 128)
        assert [each["bytes"] <= cap for each in plan["devices"]] == [True, True]
        assert cli.greedy(model, *prompt, *flags)["tokens"] == expected


def test_none_never_splits_even_where_only_a_split_fits(cli, devices, tuned, model):
    plan = ("plan", "-m", model, "-c", 128, "--set", "placement.split=none")
    roomy = cli.json(*plan, *devices(tuned, tuned))
    assert [each["split"] for each in roomy["options"]] == ["none", "none"]
    cap = int(0.6 * max(each["bytes"] for each in roomy["devices"]))
    assert "--split" in cli(*plan, *devices(tuned, tuned, memory=cap), status=1).stderr


def test_a_gpu_is_timed_once_it_has_recorded_its_steps(cli, build, rhymer):
    """This one takes 20 ms for each of a plan's first four steps."""
    plan = cli.json("plan", "-m", rhymer, "--plugin", build / "tests/lib/warming.so", "--json")
    assert plan["devices"][0]["round_trip"] < 0.02


def test_the_plan_shows_its_arithmetic(cli, devices, tuned, model):
    text = cli("plan", "-m", model, *devices(tuned, tuned)).stdout
    options = text.partition("Predicted for")[2].split("\n\n")[0].splitlines()[1:]
    assert {line[2:].split()[0] for line in options} == {"d0", "d1", "layer", "tensor"}
    assert sum(line.startswith("*") for line in options) == 1
    assert "all-reduce" in text and "GB/s" in text and "--quant q8_0 would save" in text
