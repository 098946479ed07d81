"""The prefix cache's disk tier: what is restored from it gives the bits of a hit in memory."""

import json
import random
import resource
import shutil
import stat
from contextlib import closing

import pytest
from server_client import TEXT, Worker, wait_for
from support import tiny

PAGE = 64
SMALL = {"num_hidden_layers": 2, "num_attention_heads": 2, "num_key_value_heads": 1}
TWO_CPUS = ("--set", "device.a.plugin=auto", "--set", "device.b.plugin=auto")
LAYERS = (*TWO_CPUS, "--split", "layer", "-ts", "a:1,b:1")


def tokens(seed, count):
    return random.Random(seed).choices(range(256), k=count)


PROMPT = tokens("prompt", 20 * PAGE + 30)  # more than one batch restores
SHORT = PROMPT[: 3 * PAGE + 30]


@pytest.fixture(scope="module")
def models(tmp_path_factory, written_model):
    folder = tmp_path_factory.mktemp("disk")
    built = {
        "dense": tiny.build("qwen3", **SMALL),
        "hybrid": tiny.build("qwen35", full_attention_interval=2, **SMALL),
    }
    files = {name: tiny.write_gguf(model, folder / f"{name}.gguf") for name, model in built.items()}
    return files | {name: written_model(name)["checkpoint"] for name in ("qwen4exp", "glm5-next")}


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "made" / "prefixes"


@pytest.fixture
def restart(serve, folder):
    """Ends the test's last server that has the folder, and starts another."""
    servers = []

    def start(model, *flags):
        if servers:
            stop(servers[-1])
        disk = ("--set", f"model.prefix_cache_path={folder}")
        servers.append(serve(model, "-c", 1536, *disk, *flags))
        return servers[-1]

    return start


def stop(server):
    server.process.terminate()
    assert server.process.wait(60) == 0, server.log()


def ask(server, prompt, **more):
    """The tokens that were cached, and the reply with every digit of its log-probabilities."""
    body = {"prompt": prompt, "max_tokens": 3, "temperature": 0, "logprobs": 5, "ignore_eos": True}
    status, reply = server.call(TEXT, body | more)
    assert status == 200, reply
    return reply["usage"]["prompt_tokens_details"]["cached_tokens"], reply["choices"][0]


def scores(choice):
    return pytest.approx(choice["logprobs"]["token_logprobs"], abs=2e-3)


def pages_in(folder):
    """Of one prompt, in its order."""
    return sorted(folder.glob("*.v1.page"), key=lambda path: -path.stat().st_mtime_ns)


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("dense", ("--parallel", 2)),
        ("dense", ("--parallel", 1, "--kv", "int8")),
        ("hybrid", ("--parallel", 2)),
        ("glm5-next", ("--parallel", 1)),
        ("hybrid", (*LAYERS, "--chunk", 128, "--kv", "int8")),
    ],
)
def test_a_prefix_survives_eviction_and_a_restart(serve, restart, models, name, flags):
    prompts = [PROMPT, PROMPT + tokens("turn", 100)]
    memory = serve(models[name], "-c", 1536, *flags)
    first, *hits = (ask(memory, prompt) for prompt in (PROMPT, *prompts))
    assert [cached for cached, _ in hits] == [20 * PAGE] * 2

    server = restart(models[name], *flags)
    assert ask(server, PROMPT) == first
    for each in (memory, server):
        ask(each, tokens("other", 1500))
    assert ask(memory, PROMPT)[0] < 4 * PAGE
    assert ask(server, prompts[0]) == hits[0]
    assert ask(restart(models[name], *flags), prompts[1]) == hits[1]


@pytest.mark.parametrize(
    "plugin",
    ["cpu-generic", pytest.param("cuda", marks=pytest.mark.unsanitized("it switches stacks"))],
)
def test_pages_and_states_are_restored_to_other_planes(restart, models, build, plugin):
    emulated = build / "tests/plugins/cuda/cuda-emulated.so"
    flags = ("--plugin", emulated if plugin == "cuda" else plugin, "-c", 256, "--kv", "int8")
    prompt, model = PROMPT[: PAGE + 17], models["qwen4exp"]  # which also has an indexer's keys
    flags += ("--draft", "off")
    server = restart(model, *flags)
    ask(server, prompt, max_tokens=1)
    hit = ask(server, prompt, max_tokens=1)
    assert hit[0] == PAGE
    server = restart(model, *flags)
    ask(server, tokens("other", PAGE + 1), max_tokens=1)
    assert ask(server, prompt, max_tokens=1) == hit


def test_a_state_is_restored_when_the_pool_has_only_better_snapshots(restart, tmp_path):
    state = {"linear_key_head_dim": 128, "linear_value_head_dim": 128}  # two fit in a MiB
    model = tiny.build("qwen35", full_attention_interval=2, **SMALL, **state)
    model = tiny.write_gguf(model, tmp_path / "model.gguf")
    server = restart(model, "--set", "model.snapshot_memory=1M")
    ask(server, SHORT)
    hit = ask(server, SHORT)
    for seed in range(3):
        ask(server, tokens(seed, 6 * PAGE + 30))
    assert hit[0] == 3 * PAGE
    assert ask(server, SHORT) == hit


def test_a_reply_and_its_drafter_are_kept(restart, rhymer):
    flags = ("--draft", 3, "--draft-source", "mtp")
    server = restart(rhymer, *flags)
    prompt = "one two three " * 6
    longer = prompt + ask(server, prompt, max_tokens=2 * PAGE)[1]["text"]
    hit = ask(server, longer, max_tokens=12)
    assert hit[0] == 3 * PAGE
    assert ask(restart(rhymer, *flags), longer, max_tokens=12) == hit


def test_salts_and_uncached_requests_share_nothing(restart, models, folder):
    server = restart(models["dense"])
    ask(server, PROMPT, cache_prompt=False)
    ask(server, SHORT, cache_salt="one")
    server = restart(models["dense"], "-c", 512, "-t", 2)
    assert len(pages_in(folder)) == 3
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert {stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir()} == {0o600}
    assert ask(server, SHORT, cache_salt="one", cache_prompt=False)[0] == 0
    assert [ask(server, SHORT, cache_salt=salt)[0] for salt in ("two", "", "one")] == [0, 0, 192]


def test_entries_are_tied_to_the_setup(restart, tmp_path):
    model = tiny.write_gguf(tiny.build("qwen3", **SMALL), tmp_path / "model.gguf")
    ask(restart(model), SHORT)
    for flags in (
        ("--kv", "int8"),
        ("--quant", "q8_0"),
        ("--set", "model.rope_base=500"),
        ("--chunk", 128),
        ("--plugin", "cpu-generic"),
        LAYERS,
    ):
        assert ask(restart(model, *flags), SHORT)[0] == 0, flags
    server = restart(model)
    assert ask(server, SHORT)[0] == 3 * PAGE
    stop(server)
    tuned = tiny.write_gguf(tiny.build("qwen3", seed=2, **SMALL), tmp_path / "tuned.gguf")
    model.write_bytes(tuned.read_bytes())
    assert ask(restart(model), SHORT)[0] == 0


def test_entries_are_tied_to_a_checkpoints_config(restart, tmp_path):
    model = tiny.write_checkpoint(tiny.build("qwen3", **SMALL), tmp_path / "model")
    assert [ask(restart(model), SHORT)[0] for _ in range(2)] == [0, 3 * PAGE]
    config = model / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"rms_norm_eps": 0.01}))
    assert ask(restart(model), SHORT)[0] == 0


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[-5] ^= 1
    path.write_bytes(data)


def test_a_damaged_page_is_computed_and_written_again(restart, models, folder):
    server = restart(models["dense"])
    fresh = ask(server, SHORT)[1]["logprobs"]["token_logprobs"]
    for damage, index in (
        (flip_a_bit, 2),
        (lambda path: path.write_bytes(path.read_bytes()[:100]), 1),
        (lambda path: shutil.copyfile(pages_in(folder)[1], path), 0),
    ):
        stop(server)
        damage(pages_in(folder)[index])
        server = restart(models["dense"])
        cached, choice = ask(server, SHORT)
        assert (cached, scores(choice)) == (index * PAGE, fresh)
        assert "is damaged" in server.log()
    assert ask(restart(models["dense"]), SHORT)[0] == 3 * PAGE


@pytest.mark.parametrize("ending", ["page", "snapshot"])
def test_a_hybrid_goes_on_from_the_snapshot_before_the_damage(restart, models, folder, ending):
    server = restart(models["hybrid"])
    ask(server, SHORT)
    prompt = PROMPT[: 5 * PAGE + 30]
    hit = ask(server, prompt)
    assert hit[0] == 3 * PAGE
    stop(server)
    flip_a_bit(pages_in(folder)[-1].with_suffix(f".{ending}"))
    assert ask(restart(models["hybrid"]), prompt) == hit


def test_the_cap_takes_the_oldest_prefix_from_its_end(restart, models, folder):
    flags = (models["dense"], "--set", "model.prefix_cache_size=1M")
    server = restart(*flags)
    foreign = folder / f"{'0' * 64}.v2.page"
    foreign.write_bytes(b"of a later release")
    prompts = []
    while (
        len(prompts) * 20 * min((p.stat().st_size for p in pages_in(folder)), default=0) < 1 << 20
    ):
        prompts.append(tokens(len(prompts), len(PROMPT)))
        ask(server, prompts[-1])
        wait_for(lambda: pages_in(folder), "a page")
    server = restart(*flags)
    assert sum(path.stat().st_size for path in pages_in(folder)) <= 1 << 20
    assert ask(server, prompts[-1])[0] == 20 * PAGE
    assert 0 < ask(server, prompts[0])[0] < 20 * PAGE
    assert foreign.exists()


def test_a_disk_that_takes_nothing_costs_only_time(restart, models, folder):
    server = restart(models["dense"])
    limits = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (4096, limits[1]))
    assert [ask(server, SHORT)[0] for _ in range(2)] == [0, 3 * PAGE]
    stop(server)
    assert server.log().count("cannot write to the prefix cache") == 1
    assert list(folder.iterdir()) == []


@pytest.fixture
def refusal(serve, folder):
    def refused(model, *flags):
        with pytest.raises(RuntimeError, match="did not start") as failure:
            serve(model, "--set", f"model.prefix_cache_path={folder}", *flags)
        return str(failure.value)

    return refused


def test_a_folder_that_is_open_or_in_use_is_refused(refusal, restart, cli, models, folder):
    restart(models["dense"])
    assert "it is in use" in refusal(models["dense"])
    disk = ("--set", f"model.prefix_cache_path={folder}")
    cli.greedy(models["dense"], "--raw", "-p", "a", "-n", 1, *disk)  # which has no use for it
    for mode in (0o740, 0o702):
        folder.chmod(mode)
        assert f"chmod 700 {folder}" in refusal(models["dense"])


def test_what_the_tier_does_not_cover_is_refused_by_name(
    refusal, cli, models, folder, written_model
):
    assert "sliding windows" in refusal(written_model("gpt-oss")["checkpoint"])
    for flags, words in (
        ((*TWO_CPUS, "--split", "tensor", "-ts", "a:1,b:1"), "a tensor split"),
        (("--plugin", cli.flawed_plugin), "lacks the extension sparkplug.planes/1"),
        (("--set", "device.a.plugin=auto", "--set", "device.a.isolate=on"), "an isolated device"),
        (("--set", "model.prefix_cache=off"), "model.prefix_cache off"),
    ):
        assert words in refusal(models["dense"], *flags)
    with closing(Worker(cli.program, ("-t", 1))) as worker:
        far = ("--set", "device.a.plugin=rpc-tcp", "--set", f"device.a.address={worker.address}")
        assert "a remote device" in refusal(models["dense"], *far)
    assert not folder.exists()
