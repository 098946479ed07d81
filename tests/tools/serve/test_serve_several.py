"""Several models in one server: their names, their settings, their memory and their turns."""

import json
import subprocess
import time
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import pytest
from models import poolers
from models.poolers import QUERY, TEXTS, recorded
from server_client import CHAT, TEXT, Server, Worker, wait_for

EMBED, RERANK = "/v1/embeddings", "/v1/rerank"
HELLO = {"messages": [{"role": "user", "content": "Hello"}]}
GREEDY = {"prompt": [5, 6, 7], "max_tokens": 6, "temperature": 0, "logprobs": 1}
MIB = 1 << 20


@pytest.fixture(scope="module")
def encoders(tmp_path_factory):
    return poolers.unpack(tmp_path_factory.mktemp("poolers"))


@contextmanager
def serving(program, folder, settings, *flags):
    (path := folder / "several.ini").write_text(settings)
    with closing(Server(program, ["--config", path, "-t", 1, *flags])) as server:
        wait_for(server.is_healthy, "all models")
        yield server
        server.process.terminate()
        assert server.process.wait(60) == 0, server.log()


@pytest.fixture
def run(program, tmp_path):
    def run(settings, *words):
        (path := tmp_path / "run.ini").write_text(settings)
        command = [program, *words, "--config", path, "-t", 1]
        return subprocess.run(
            list(map(str, command)), input="", capture_output=True, text=True, timeout=120
        )

    return run


@pytest.fixture(scope="module")
def four(program, tmp_path_factory, dense, hybrid, encoders):
    settings = f"""
        [model.embed]
        path = {encoders / "bert-cls"}
        [model.Qwen3.5]
        path = {hybrid}
        context = 1024
        parallel = 2
        sampling.temperature = 0
        [model.rerank]
        path = {encoders / "xlmr-reranker"}
        [model small]
        path = {dense}
        context = 8192
        server.alias = Org/Dense
    """
    with serving(program, tmp_path_factory.mktemp("four"), settings) as server:
        yield server


def test_each_name_gets_what_its_model_gives_alone(four, serve, dense, hybrid):
    for name, path in ("qwen3.5", hybrid), ("Org/Dense", dense):
        status, reply = four.call(TEXT, {**GREEDY, "model": name.upper()})
        assert (status, reply["model"]) == (200, name)
        assert reply["choices"] == serve(path).call(TEXT, GREEDY)[1]["choices"]
    vectors = four.call(EMBED, {"model": "embed", "input": TEXTS})[1]["data"]
    assert vectors[1]["embedding"] == pytest.approx(recorded("bert-cls")[1], abs=0.001)
    best = four.call(RERANK, {"model": "rerank", "query": QUERY, "documents": TEXTS[:2]})[1]
    scores = recorded("xlmr-reranker")[:2]
    assert best["results"][0]["relevance_score"] == pytest.approx(scores.max(), abs=0.001)


def test_without_a_name_the_first_model_with_the_task_answers(four):
    assert four.call(CHAT, {**HELLO, "max_tokens": 1})[1]["model"] == "qwen3.5"
    assert four.call(EMBED, {"input": "x", "model": None})[1]["model"] == "embed"
    assert four.call(RERANK, {"query": "x", "documents": ["y"]})[1]["model"] == "rerank"


def test_an_unknown_name_gets_404_with_the_list(four):
    body = {**HELLO, "input": "x", "max_tokens": 1, "model": "gpt"}
    calls = [(path, body) for path in (CHAT, "/v1/responses", "/v1/messages", EMBED, "/tokenize")]
    for path, sent in [*calls, ("/v1/models/gpt", None), ("/status/gpt", None)]:
        status, reply = four.call(path, sent)
        assert status == 404, path
        assert '"gpt"' in reply["error"]["message"]
        assert "embed, qwen3.5, rerank, Org/Dense." in reply["error"]["message"]
    assert four.call(CHAT, body)[1]["error"]["code"] == "model_not_found"
    assert four.call(CHAT, {**HELLO, "model": 7})[0] == 400
    assert four.call(CHAT, b"{")[0] == 400
    status, reply = four.call(EMBED, {"input": "x", "model": "qwen3.5"})
    assert status == 400 and "cannot embed" in reply["error"]["message"]


def test_lists_and_metrics_tell_the_models_apart(four):
    listed = {each["id"]: each["max_model_len"] for each in four.call("/v1/models")[1]["data"]}
    assert list(listed) == ["embed", "qwen3.5", "rerank", "Org/Dense"]
    assert (listed["qwen3.5"], listed["Org/Dense"]) == (1024, 8192)
    assert four.call("/v1/models/Org/Dense")[1]["id"] == "Org/Dense"
    status = four.call("/status/Org%2FDense")[1]
    assert (status["model"], status["chat_models"]) == ("Org/Dense", ["qwen3.5", "Org/Dense"])
    metrics = four.metrics()
    assert (metrics['slots{model="qwen3.5"}'], metrics['slots{model="Org/Dense"}']) == (2, 4)
    assert 'request_seconds_bucket{model="embed",le="+Inf"}' in metrics


def test_a_sections_sampling_is_its_own(four):
    def replies(model):
        body = {"model": model, "prompt": [5, 6], "max_tokens": 12, "ignore_eos": True, "n": 3}
        return {each["text"] for each in four.call(TEXT, body)[1]["choices"]}

    assert len(replies("qwen3.5")) == 1 < len(replies("Org/Dense"))


@pytest.mark.unsanitized("its steps would be as long as the time that is watched")
def test_indexing_leaves_a_reply_three_quarters_of_the_device(program, tmp_path, dense):
    def read(name):
        metrics = server.metrics()
        return np.array([metrics[f'{name}{{model="{model}"}}'] for model in ("chat", "index")])

    # On a busy machine one step may be held up, and the shares then take longer to even out.
    def has_settled():
        replied, indexed = read("step_seconds_total") - before
        assert replied + indexed < time.monotonic() - start + 0.15, "both ran at once"
        assert read("requests_in_flight").all()
        return replied + indexed > 0.6 and 2.3 * indexed < replied < 4 * indexed

    settings = f"[model.chat]\npath = {dense}\n[model.index]\npath = {dense}\npooling = mean"
    reply = {"prompt": [5], "max_tokens": 2000, "ignore_eos": True, "n": 64}
    texts = {"input": [list(range(200)) * 5] * 300}
    with (
        serving(program, tmp_path, settings, "--draft", "off", "-c", 8192) as server,
        closing(server.send(EMBED, texts)),
    ):
        wait_for(lambda: read("steps_total")[1], "the indexing to begin")
        with closing(server.send(TEXT, reply)):
            wait_for(lambda: read("steps_total")[0], "the reply to begin")
            start, before = time.monotonic(), read("step_seconds_total")
            wait_for(has_settled, "the reply's share", 15)


def capped(cap, *sections):
    models = "".join(f"[model.m{i}]\n{section}\n" for i, section in enumerate(sections))
    return f"{models}[device.cpu]\nplugin = auto\nmemory = {cap}\n"


def planned_bytes(plan):
    return sum(device["bytes"] for device in plan["devices"])


def test_models_that_fit_only_alone_are_refused_before_any_loads(run, dense):
    section = f"path = {dense}\ncontext = 65536\nparallel = 4\nspeculation.draft = off"
    one = planned_bytes(json.loads(run(capped("1G", section), "plan", "--json").stdout))
    assert run(capped(2 * one, section, section), "plan").returncode == 0
    tight = capped(2 * one - MIB, section, section)
    planned, served = run(tight, "plan", "--json"), run(tight, "serve", "--port", 0)
    assert (planned.returncode, json.loads(planned.stdout)["fits"]) == (1, False)
    assert served.returncode == 1 and "Serving" not in served.stderr
    assert "do not fit together. At the least, m0 needs" in served.stderr
    assert "Use -c" in served.stderr


def test_spare_memory_is_dealt_out_among_contexts_that_nobody_asked_for(run, dense, tmp_path):
    section = f"path = {dense}\nrope_scaling = yarn\nrope_scale = 4096"
    host = json.loads((Path(__file__).parents[2] / "compatibility/1.0/host.json").read_text())
    host |= {"memory_available": (128 + 256) * MIB, "gpus": []}
    (tmp_path / "host.json").write_text(json.dumps(host))
    for flags in [], ["--as-host", tmp_path / "host.json"]:
        done = run(capped("256M", section, section, section), "plan", "--json", *flags)
        plans = json.loads(done.stdout)["models"].values()
        assert 128 * MIB < sum(map(planned_bytes, plans)) <= 256 * MIB
        contexts = [plan["context"] for plan in plans]
        assert min(contexts) > 8192 and max(contexts) < 2.5 * min(contexts), contexts


def test_an_earlier_model_makes_way_for_a_later_one(run, dense):
    free, fixed = (
        f"path = {dense}\nrope_scaling = yarn\nrope_scale = 64",
        f"path = {dense}\ncontext = 64k",
    )
    sizes = [
        planned_bytes(
            json.loads(
                run(
                    capped("1G", f"{each}\nparallel = 4"), "plan", "--json", "--draft", "off"
                ).stdout
            )
        )
        for each in (f"path = {dense}\ncontext = 4096", fixed)
    ]
    plans = json.loads(run(capped(sum(sizes), free, fixed), "plan", "--json").stdout)["models"]
    assert plans["m1"]["context"] == 65536 and 512 <= plans["m0"]["context"] <= 4096


def test_which_settings_reach_a_section(run, dense):
    def contexts(general, *flags):
        path = f"path = {dense}"
        settings = f"[model]\n{general}\n[model.a]\n{path}\n[model.b]\n{path}\ncontext = 192"
        plan = json.loads(run(settings, "plan", "--json", *flags).stdout)
        return {name: each["context"] for name, each in plan.get("models", {"": plan}).items()}

    assert contexts("context = 128") == {"a": 128, "b": 192}
    assert contexts("context = 128", "-c", 64) == {"a": 64, "b": 64}
    own = f"path = {dense}\ncontext = 128"
    beside = contexts(own, "-c", 64)
    assert (beside["dense.gguf"], beside["b"]) == (64, 192) and beside["a"] > 192
    assert contexts(own, "-m", "B") == {"": 192}
    assert contexts(own, "-m", "b", "-c", 64) == {"": 64}
    assert contexts(own, "-m", dense) == {"": 128}


@pytest.mark.parametrize(
    "settings, message",
    [
        ("[model.a]\ncontext = 64", "run.ini:2: [model.a] has no path"),
        ("[model.a]\npth = x", "model.a.pth. The nearest known key is model.path"),
        ("[model.a]\npath = x\nsampling.top_p = 2", "run.ini:3: model.a.sampling.top_p = 2"),
        ("[model.a]\npath = x\nserver.port = 1", "server.port is the same for all models"),
        ("[model.a b]\npath = x", '"a b" is no model name'),
        ("[model]\npath = a\n[model.A]\npath = x", "two models are named a"),
        (
            "[model]\nprefix_cache_path = p\n[model.a]\npath = x\n[model.b]\npath = x",
            "cannot share",
        ),
        ("".join(f"[model.m{i}]\npath = x\n" for i in range(17)), "more than 16 models"),
    ],
    ids=range(8),
)
def test_wrong_sections_are_named(run, settings, message):
    done = run(settings, "serve", "--port", 0)
    assert done.returncode == 2 and message in done.stderr, done.stderr


def test_other_commands_take_one_model_by_name(run, dense):
    settings = f"[model.a]\npath = {dense}\n[model.b]\npath = missing.gguf"
    assert "Give -m with one of: a, b." in run(settings, "run", "-p", "x").stderr
    assert run(settings, "run", "-p", "x", "-n", 1, "-m", "a").returncode == 0
    served = run(settings, "serve", "--port", 0)
    assert (
        served.returncode == 1 and "model b: " in served.stderr and "Serving" not in served.stderr
    )


def test_a_lone_section_takes_any_name(program, tmp_path, dense):
    with serving(program, tmp_path, f"[model.only]\npath = {dense}") as server:
        assert server.call(TEXT, {**GREEDY, "model": "any"})[1]["model"] == "only"
        assert server.metrics()["slots"] == 4


def test_a_lost_worker_stops_only_the_models_on_it(program, tmp_path, dense):
    with closing(Worker(program, ["-t", 1])) as worker:
        settings = f"""
            [model.far]
            path = {dense}
            placement.devices = there
            [model.near]
            path = {dense}
            placement.devices = here
            [device.here]
            plugin = auto
            [device.there]
            plugin = rpc-tcp
            address = {worker.address}
        """
        with serving(program, tmp_path, settings) as server:
            worker.kill()
            assert server.call(TEXT, {**GREEDY, "model": "far"})[0] == 503
            assert server.call(TEXT, {**GREEDY, "model": "near"})[0] == 200
            assert server.call("/health")[1]["error"]["message"].startswith("model far: ")
            with closing(Worker(program, ["-t", 1], worker.port)):
                wait_for(server.is_healthy, "the model to load again")
                assert server.call(TEXT, {**GREEDY, "model": "far"})[0] == 200
