"""Sampling follows the model's own settings, under the user's; and the repetition penalty."""

import json

import gguf
import pytest
from support import tiny
from support.tiny.rewrite import rewrite_gguf

OWN = {"temperature": 0.6, "top_k": 20, "top_p": 0.8, "min_p": 0.01, "repetition_penalty": 1.25}
OTHER = {"temperature": 0.1, "top_k": 2, "top_p": 0.1, "min_p": 0.99, "repetition_penalty": 1}
PROMPT = ("--prompt-tokens", "1,2,3,4,5,6,7,8")
# From transformers 5.27, on `babbler`: generate(do_sample=False, repetition_penalty=...).
GREEDY = {
    0.9: "37 124 36 124 36 272 136 131 10 127 127 10 127 10 127 95 5 37 52 210 248 115 131 10",
    1: "37 124 36 124 36 272 136 131 10 127 250 109 225 112 239 180 101 255 229 63 240 272 10 3",
    1.5: "37 124 36 194 110 286 56 102 259 129 48 76 49 258 60 140 181 224 227 158 264 285 63 97",
}


@pytest.fixture(scope="module")
def babbler():
    return tiny.build("qwen3", num_hidden_layers=1)


@pytest.fixture(scope="module")
def plain(babbler, tmp_path_factory):
    return tiny.write_checkpoint(babbler, tmp_path_factory.mktemp("plain"))


@pytest.fixture
def folder_with(babbler, tmp_path):
    def write(settings):
        folder = tiny.write_checkpoint(babbler, tmp_path / "model")
        (folder / "generation_config.json").write_text(json.dumps(settings))
        return folder

    return write


@pytest.fixture
def gguf_with(babbler, tmp_path, monkeypatch):
    def write(settings):
        add_tokenizer = tiny.gguf_file.add_tokenizer

        def add_more(writer, model):
            add_tokenizer(writer, model)
            for name, value in settings.items():
                name = {"temperature": "temp", "repetition_penalty": "penalty_repeat"}.get(
                    name, name
                )
                getattr(gguf.GGUFWriter, f"add_sampling_{name}")(writer, value)

        monkeypatch.setattr(tiny.gguf_file, "add_tokenizer", add_more)
        return tiny.write_gguf(babbler, tmp_path / "model.gguf")

    return write


def flags_of(settings):
    return [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]


def sample(cli, model, *flags, count=60):
    fixed = ("-n", count, "--seed", 1, "--ignore-eos", "--plugin", "cpu-generic", "-t", 1)
    return cli.json("run", "-m", model, *PROMPT, *fixed, *flags)["tokens"]


@pytest.mark.parametrize("kind", ["folder_with", "gguf_with"])
def test_each_of_the_models_settings_holds_unless_the_user_gives_it(cli, plain, request, kind):
    own = OWN | {"min_p": 0.7}
    model = request.getfixturevalue(kind)(own)
    expected = sample(cli, plain, *flags_of(own))
    assert sample(cli, model) == expected
    for name, value in OTHER.items():
        changed = sample(cli, model, *flags_of({name: value}))
        assert changed == sample(cli, plain, *flags_of(own | {name: value})) != expected, name


def test_the_settings_file_stands_between_the_model_and_the_flags(
    cli, plain, folder_with, tmp_path
):
    (tmp_path / "s.ini").write_text("[sampling]\ntop_k = 5\ntemperature = 3\n")
    tokens = sample(cli, folder_with(OWN), "--config", tmp_path / "s.ini", "--temp", 0.2)
    assert tokens == sample(cli, plain, *flags_of(OWN | {"top_k": 5, "temperature": 0.2}))


def test_a_model_that_does_not_sample_is_greedy_until_a_temperature_is_given(
    cli, plain, folder_with
):
    model = folder_with({"do_sample": False, "temperature": 0.7, "top_k": -1, "min_p": None})
    assert sample(cli, model) == sample(cli, plain, "--temp", 0)
    assert sample(cli, model, "--temp", 1) == sample(cli, plain, "--temp", 1)


def test_a_temperature_or_a_top_p_drops_the_filters_that_nobody_gave(cli, plain, folder_with):
    stock = {"temperature": 0.8, "top_k": 40, "top_p": 0.95, "min_p": 0.05}
    filtered = sample(cli, plain, *flags_of(stock))
    assert sample(cli, plain) == sample(cli, folder_with({"eos_token_id": 259})) == filtered
    unfiltered = sample(cli, plain, *flags_of(stock | {"top_k": 0, "min_p": 0}))
    assert unfiltered != filtered
    for given in ({"temperature": 0.8}, {"top_p": 0.95}):
        assert sample(cli, plain, *flags_of(given)) == unfiltered
        assert sample(cli, folder_with(given)) == unfiltered


def test_a_setting_that_we_lack_is_told_unless_it_does_nothing(cli, folder_with, gguf_with):
    def warnings(model):
        told = cli("run", "-m", model, *PROMPT, "-n", 1, "-t", 1).stderr.splitlines()
        return [line.split(" sets ")[1].split(",")[0] for line in told if "warning" in line]

    idle = {"typical_p": 1.0, "num_beams": 1, "suppress_tokens": [], "eta_cutoff": 0.0}
    assert warnings(folder_with(idle | {"top_h": None, "transformers_version": "5"})) == []
    active = {"typical_p": 0.9, "no_repeat_ngram_size": 3, "begin_suppress_tokens": [0]}
    assert warnings(folder_with(active)) == list(active)
    model = gguf_with({"mirostat": 2, "xtc_probability": 0.0})
    assert warnings(model) == ["general.sampling.mirostat"]


@pytest.mark.parametrize("value", [95, "0.9"])
def test_a_wrong_setting_of_the_models_is_named_and_can_be_overridden(cli, folder_with, value):
    flags = ("run", "-m", folder_with({"top_p": value}), *PROMPT, "-n", 1, "-t", 1)
    assert "generation_config.json: top_p is not a number from 0 to 1" in cli.refusal(*flags)
    cli(*flags, "--set", "sampling.top_p=0.9")


@pytest.mark.parametrize("penalty", GREEDY)
def test_the_repetition_penalty_is_that_of_transformers(cli, plain, penalty):
    flags = ("--temp", 0, "--repetition-penalty", penalty)
    assert sample(cli, plain, *flags, count=24) == list(map(int, GREEDY[penalty].split()))


@pytest.mark.parametrize(
    "flags", [("--temp", 0), ("--top-k", 20, "--top-p", 0.8), ("--top-k", 0, "--min-p", 0.8)]
)
def test_the_penalty_gives_one_reply_from_candidates_whole_rows_and_drafts(cli, plain, flags):
    flags = (*flags, "--repetition-penalty", 1.1)
    expected = sample(cli, plain, *flags, count=200)
    assert sample(cli, plain, *flags, "--logprobs", 1, count=200) == expected
    assert sample(cli, plain, *flags, "--draft", 3, "-md", plain, count=200) == expected


def test_llama_cpps_penalty_looks_at_the_last_64_tokens(cli, plain):
    def gaps(*flags):
        tokens = sample(cli, plain, "--temp", 0, *flags, count=120)
        return [
            tokens[:at][::-1].index(id) + 1 for at, id in enumerate(tokens) if id in tokens[:at]
        ]

    assert 64 < min(gaps("--repeat-penalty", 100)) < 70
    assert 5 < min(gaps("--repeat-penalty", 100, "--repeat-last-n", 5)) < 10
    assert gaps("--repetition-penalty", 100) == []


def test_tokens_that_the_model_suppresses_are_never_chosen(cli, babbler, folder_with, tmp_path):
    usual = [int(each) for each in GREEDY[1].split()]
    banned = [*usual[:3], 10**6]
    file = tiny.write_gguf(babbler, tmp_path / "plain.gguf")
    file = rewrite_gguf(file, tmp_path / "model.gguf", {"tokenizer.ggml.suppress_tokens": banned})
    models = (folder_with({"suppress_tokens": banned}), file)
    replies = [cli.greedy(model, *PROMPT, "-n", 24)["tokens"] for model in models]
    assert replies[0] == replies[1] and not set(replies[0]) & set(banned)
