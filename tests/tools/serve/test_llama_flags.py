"""llama.cpp's flags for the template, the drafts and RoPE."""

import json

import pytest
from support import tiny

RUN = ["-p", "Once upon a time", "-n", 3, "--temp", 0, "--logprobs", 2, "--ignore-eos", "-t", 1]
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}


def test_a_template_may_be_given_as_text_or_as_chatml(cli, dense):
    def prompt(*flags):
        return cli.json("run", "-m", dense, *RUN, *flags)["prompt_tokens"]

    assert prompt("--chat-template", "[{{ messages[0].content }}]") == [*b"[Once upon a time]"]
    assert prompt("--chat-template", "chatml") == prompt()


@pytest.mark.parametrize(
    "name, prompt",
    [
        ("llama2-sys", "<s>[INST] <<SYS>>\nS\n<</SYS>>\n\nU [/INST]A</s>[INST] V [/INST]"),
        ("mistral-v3", "<s>[INST] S\n\nU[/INST] A</s>[INST] V[/INST]"),
        (
            "zephyr",
            "<|system|>\nS</s>\n<|user|>\nU</s>\n<|assistant|>\nA</s>\n<|user|>\nV</s>\n"
            "<|assistant|>\n",
        ),
    ],
)
def test_a_named_template_gives_llama_cpps_prompt(serve, tmp_path, name, prompt):
    folder = tiny.write_checkpoint(tiny.build("qwen3", num_hidden_layers=1), tmp_path / "model")
    config = json.loads((folder / "tokenizer_config.json").read_text())
    config |= {"bos_token": "<s>", "eos_token": "</s>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    turns = zip(["system", "user", "assistant", "user"], "SUAV", strict=True)
    messages = [{"role": role, "content": text} for role, text in turns]
    server = serve(folder, "--chat-template", name)
    assert server.call("/apply-template", {"messages": messages})[1] == {"prompt": prompt}


def test_spec_type_chooses_the_drafts(cli, hybrid):
    def drafts(*flags):
        return cli.json("run", "-m", hybrid, *RUN, *flags).get("drafts")

    ours = [drafts("--draft", 2, "--draft-source", source) for source in ("mtp", "ngram")]
    theirs = [
        drafts("--spec-type", t, "--draft-max", 2) for t in ("draft-mtp,ngram-mod", "ngram-mod")
    ]
    assert theirs == ours and ours[0] != ours[1]
    assert None not in (drafts("--spec-type", "draft-mtp"), drafts("--draft-max", 64))
    assert drafts("--spec-type", "none", "--draft-max", 2) is None


@pytest.mark.parametrize(
    "stated, flags",
    [
        (YARN, ["--rope-scaling", "yarn", "--rope-scale", 4, "--yarn-orig-ctx", 64]),
        ({"rope_type": "linear", "factor": 2.0}, ["--rope-scale", 2]),
        ({"rope_type": "default", "rope_theta": 500.0}, ["--rope-freq-base", 500]),
    ],
)
def test_rope_flags_do_what_the_same_in_the_config_does(cli, tmp_path, stated, flags):
    def scores(*flags):
        return cli.json("run", "-m", folder, *RUN, *flags)["logprobs"]

    folder = tiny.write_checkpoint(tiny.build("qwen3"), tmp_path / "model")
    plain, flagged = scores(), scores(*flags)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"rope_scaling": stated}))
    assert scores() == flagged != plain
    assert "factor" not in stated or scores("--rope-scaling", "none") == plain


@pytest.mark.parametrize(
    "flags, words",
    [
        (["--chat-template", "rwkv-world"], "vicuna, zephyr."),
        (["--spec-type", "other"], "other is not supported"),
        (["--rope-scaling", "yarn"], "Give --rope-scale"),
    ],
)
def test_what_cannot_be_honoured_is_wrong_usage(cli, dense, flags, words):
    assert words in cli.refusal("run", "-m", dense, "-p", "a", *flags, status=2)
