"""The trained SmolVLM on real pictures, against `transformers` itself. It takes some minutes."""

import os
from pathlib import Path

import pytest
from PIL import Image

from . import vectors

NAME = "HuggingFaceTB/SmolVLM-256M-Instruct"
QUESTION = "Describe this picture."
STEPS = 32

pytestmark = pytest.mark.skipif(
    "LLAMA_CPP_SOURCE" not in os.environ,
    reason="LLAMA_CPP_SOURCE does not name llama.cpp's source tree",
)


@pytest.fixture(scope="module")
def oracle(download):
    transformers = pytest.importorskip("transformers")
    folder = download(NAME)
    model = transformers.AutoModelForImageTextToText.from_pretrained(folder, dtype="float32")
    return folder, model, transformers.AutoProcessor.from_pretrained(folder)


@pytest.mark.parametrize(
    "file", ["tools/mtmd/test-1.jpeg", "docs/android/imported-into-android-studio.jpg"]
)
def test_greedy_tokens_are_those_of_transformers(cli, oracle, file):
    from .make_towers import answer, towers

    folder, model, processor = oracle
    path = Path(os.environ["LLAMA_CPP_SOURCE"]) / file
    expected = answer(model, processor, [Image.open(path)], QUESTION, STEPS)
    run = cli.greedy(folder, "--image", path, "-p", QUESTION, "-n", STEPS, "--logprobs", 20)
    print(f"{run['text']!r}, greatest error {vectors.errors([run], [expected]).max():.4f}")
    assert towers.digest(run["prompt_tokens"]) == expected["prompt"]
    assert run["tokens"] == expected["tokens"]
