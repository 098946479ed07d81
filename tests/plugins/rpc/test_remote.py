"""A model on workers gives what it gives on local devices, for little traffic."""

import collections
import re
import subprocess
import sys

import pytest
import rpc_rigs as rigs
from rpc_rigs import RUN, alone, beside, device
from support import tiny


def local(split, count):
    sections = [word for n in range(count) for word in device(f"d{n}", plugin="auto")]
    return *sections, "--split", split, "--shares", ",".join(f"d{n}:1" for n in range(count))


def test_a_remote_device_passes_the_conformance_suite(cli, worker):
    far = device("rpc-tcp", address=worker().address)
    check = cli.json("probe", "--check", "rpc-tcp", *far)["plugins"][0]["check"]
    assert check["ok"] and check["passed"] > 200


@pytest.mark.parametrize("count", range(1, 9))
def test_a_layer_split_over_workers_is_bit_identical(cli, worker, dense, count):
    flags = (*rigs.prompt(300), "--chunk", 128, "-n", 4, "--logprobs", 5, "-c", 512)
    split = cli.greedy(dense, *flags, *beside("layer", *[worker() for _ in range(count)]))
    assert split["devices"] == ["local", *(f"rpc{n + 1}" for n in range(count))]
    assert split["logprobs"] == cli.greedy(dense, *flags)["logprobs"]


@pytest.mark.parametrize("count", [1, 2, 3, 7])
def test_remote_ranks_give_the_bits_of_local_ones(cli, worker, dense, count):
    flags = (*rigs.prompt(300), "-n", 4, "--logprobs", 5, "-c", 512)
    split = cli.greedy(dense, *flags, *beside("tensor", *[worker() for _ in range(count)]))
    assert len(split["devices"]) == count + 1
    assert split["logprobs"] == cli.greedy(dense, *flags, *local("tensor", count + 1))["logprobs"]


@pytest.mark.parametrize("count", [1, 2])
def test_a_prompts_sums_in_bf16_give_the_bits_of_local_ranks(cli, worker, relay, dense, count):
    """Three ranks deal out slices, whose sizes are odd here."""
    flags = (*rigs.prompt(299), "-n", 2, "--logprobs", 5, "-c", 512, "--set=placement.sums=bf16")
    sent = collections.Counter()

    def tally(kind, body):
        sent[kind] += len(body)

    workers = [worker() for _ in range(count)]
    link = relay(workers[0], up=lambda: rigs.Frames(tally))
    far = cli.greedy(dense, *flags, *beside("tensor", link, *workers[1:]))
    assert far["logprobs"] == cli.greedy(dense, *flags, *local("tensor", count + 1))["logprobs"]
    halves = sent[rigs.BFLOATS]
    sent.clear()
    whole = cli.greedy(dense, *flags[:-1], *beside("tensor", link, *workers[1:]))
    assert halves > 0 == sent[rigs.BFLOATS] and whole["logprobs"] != far["logprobs"]
    assert whole["tokens"] == far["tokens"]


@pytest.mark.parametrize("split", ["layer", "tensor"])
def test_a_hybrid_drafts_with_an_int8_cache_on_a_worker(cli, worker, hybrid, split):
    flags = (*rigs.SCORED, "--kv", "int8", "--draft", 3)
    far = cli.greedy(hybrid, *flags, *beside(split, worker()))
    near = cli.greedy(hybrid, *flags, *local(split, 2))
    assert far["drafts"] and (far["drafts"], far["logprobs"]) == (near["drafts"], near["logprobs"])


def test_nine_ranks_are_refused_before_loading(cli, worker, dense):
    one = worker()
    assert "8" in cli.refusal("run", "-m", dense, *RUN, *beside("tensor", *[one] * 8))
    assert max(map(int, re.findall(r"(\d+) bytes travelled", one.log()))) < 20000


@pytest.mark.unsanitized("it measures memory")
def test_a_long_split_prefill_matches_in_bounded_memory(cli, worker, tmp_path):
    sizes = {"hidden_size": 64, "intermediate_size": 64, "head_dim": 32, "num_hidden_layers": 2}
    heads = {"num_attention_heads": 1, "num_key_value_heads": 1}
    model = tiny.build("qwen3", max_position_embeddings=33024, **sizes, **heads)
    path = tiny.write_gguf(model, tmp_path / "narrow.gguf")
    if "cpu-generic" in cli.greedy(path, *RUN)["devices"]:
        pytest.skip("this machine has no tuned CPU plugin, and the reference would take minutes")
    far = worker()
    (tmp_path / "prompt").write_text("the red fox, 12. " * 1928)
    flags = ("--raw", "-f", tmp_path / "prompt", "-n", 2, "--logprobs", 5, "--chunk", 256)
    cli.greedy(path, *RUN, *beside("layer", far))
    before = rigs.status_of(far.process, "VmHWM")
    split = cli.greedy(path, *flags, *beside("layer", far))
    assert len(split["prompt_tokens"]) >= 32768
    assert split["logprobs"] == cli.greedy(path, *flags)["logprobs"]
    cache = 33024 * 32 * 2 * 2
    assert rigs.status_of(far.process, "VmHWM") - before < cache + (6 << 20)


def traffic(cli, relay, far, model, *flags):
    """How many requests of each kind a run makes, how many want an answer, and the bytes back."""
    kinds, back = collections.Counter(), []
    link = relay(
        far,
        up=lambda: rigs.Frames(lambda kind, body: kinds.update([kind])),
        down=lambda: rigs.Frames(
            lambda kind, body: kind == rigs.REPLY and back.append(len(body)),
            rigs.GREETING + rigs.VERDICT,
        ),
    )
    cli.greedy(model, *rigs.prompt(5), "-c", 256, "--draft", "off", *flags, *alone(link))
    return kinds, back


def test_a_token_is_one_round_trip_and_a_load_is_few(cli, worker, relay, dense):
    far = worker()
    kinds, short = traffic(cli, relay, far, dense, "-n", 2)
    long = traffic(cli, relay, far, dense, "-n", 52)[1]
    assert len(long) - len(short) == 50
    assert (sum(long) - sum(short)) / 50 < 640  # the candidates, and not 640 logits
    assert kinds[rigs.UPLOAD] > 100 > len(short)


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """About 550 MB, so that a tenth of it is more than the 44 MB that a loading client needs."""
    model = tiny.build("qwen3", hidden_size=1024, intermediate_size=4096, num_hidden_layers=10)
    path = tiny.write_gguf(model, tmp_path_factory.mktemp("large") / "large.gguf")
    yield path
    path.unlink()


def most_of(cli, model):
    """The flags of a device that holds 60% of it, and that cap."""
    plan = cli.json("plan", "-m", model, "-t", 1, "-c", 128, "--draft", "off")
    cap = int(0.6 * plan["devices"][0]["bytes"])
    return device("local", plugin="auto", memory=cap), cap


def test_auto_takes_layers_over_a_slow_link_when_no_node_holds_the_model(cli, worker, relay, large):
    capped, cap = most_of(cli, large)
    link = relay(worker(*capped), delay=0.005)
    plan = cli.json("plan", "-m", large, "-t", 1, "-c", 128, *capped, "--rpc", link.address)
    assert (plan["split"], plan["fits"]) == ("layer", True)
    assert plan["devices"][1]["available_bytes"] <= cap
    assert plan["devices"][1]["round_trip"] >= 0.01


@pytest.mark.parametrize("split", ["layer", "tensor"])
@pytest.mark.unsanitized("it measures memory")
def test_neither_process_passes_a_cap_of_60_percent(cli, worker, large, split):
    capped, cap = most_of(cli, large)
    run = ("run", "-m", large, "-t", 1, "-c", 128, *rigs.prompt(8), "-n", 2, *capped)
    assert "does not fit" in cli.refusal(*run)
    far = worker(*capped)
    # A child's peak counts from its parent's at the fork, so a small process must measure it.
    meter = "import os, sys; _, status, used = os.wait4(os.spawnv(1, sys.argv[1], sys.argv[1:]), 0)"
    meter += "; print('\\n', status, used.ru_maxrss * 1024)"
    words, _ = cli.line([*run, *beside(split, far)])
    told = subprocess.run([sys.executable, "-c", meter, *words], capture_output=True)
    status, peak = map(int, told.stdout.split()[-2:])
    assert status == 0, told.stderr
    assert cap / 2 < peak <= cap and cap / 2 < rigs.status_of(far.process, "VmHWM") <= cap


def test_without_rdma_a_fallback_is_taken_aloud_or_it_is_an_error(cli, worker, dense, build):
    if not (build / "lib/sparkplug/rpc-rdma.so").exists():
        pytest.skip("rpc-rdma was not built")
    far = worker("--listen", "tcp://127.0.0.1:0")
    run = ("run", "-m", dense, *RUN, "-t", 1)
    assert "RDMA" in cli.refusal(*run, "--rpc", f"rdma://{far.address}")
    told = cli(*run, *alone(far, plugin="rpc-rdma", fallback="rpc-tcp")).stderr
    assert "warning: device far falls back to rpc-tcp" in told and "RDMA" in told


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"address": ""}, "no worker is named"),
        ({"address": "127.0.0.1:99999"}, "is no address"),
        ({"address": "::1:80"}, "is no address"),
        ({"timeout": "soon"}, "timeout = soon"),
        ({"timeout": "0"}, "from 0.1 to 3600 s"),
        ({"rails": "1.5"}, "from 1 to 4"),
        ({"encrypt": "maybe"}, "give true or false"),
        ({"key_file": "absent"}, "sparkplug keygen"),
        ({"device": "gpu7"}, "there is no device gpu7"),
    ],
)
def test_a_wrong_option_is_named(cli, worker, dense, keys, words):
    assert words in cli.refusal("run", "-m", dense, *RUN, *alone(worker(), **keys), status=2)


def test_isolated_devices_give_the_same_bits(cli, dense):
    apart = [word for name in ("d0", "d1") for word in device(name, isolate="true")]
    for split in ("layer", "tensor"):
        expected = cli.greedy(dense, *rigs.SCORED, *local(split, 2))["logprobs"]
        assert cli.greedy(dense, *rigs.SCORED, *local(split, 2), *apart)["logprobs"] == expected


def test_an_isolated_plugins_crash_is_an_error(cli, dense):
    run = ("run", "-m", dense, *RUN, "-t", 1)
    assert cli(*run, flaw="crash", status=None).returncode == -11
    done = cli(*run, *device("flawed", isolate="true"), flaw="crash", status=1)
    assert "device flawed: its isolated process closed the connection" in done.stderr
    assert "Segmentation fault" in done.stderr


def test_an_isolated_plugins_refusal_reaches_the_caller(cli, dense):
    flags = device(plugin="cpu-generic", isolate="true", thredas=1)
    assert "nearest known key is threads" in cli.refusal("run", "-m", dense, *RUN, *flags, status=2)
