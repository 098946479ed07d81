"""Each quantization mix against llama.cpp, on the same file and on its float twin."""

from functools import cache

import numpy as np
import pytest
from support import tiny

from . import mixes, vectors

VECTORS = vectors.load("mixes")

build_model = cache(mixes.build_model)


@pytest.fixture(scope="module", params=[*mixes.PUBLISHED, *mixes.OTHERS])
def mix(request, tmp_path_factory):
    vector = VECTORS[request.param]
    recipe, types = mixes.recipe_and_types(request.param, vector["types"])
    path = tiny.write_gguf(build_model(recipe), tmp_path_factory.mktemp("mix") / "m.gguf", types)
    yield path, vector
    path.unlink()


def test_a_mix_agrees_with_llama_cpp_and_with_its_float_twin(build, plugin, mix):
    path, vector = mix
    runs = vectors.run_prompts(build, path, plugin, vector["llama.cpp"])
    for oracle in ("llama.cpp", "float twin"):
        error = np.median(vectors.errors(runs, vector[oracle]))
        print(f"{oracle} {error:.4f}")
        # The reference plugin rounds no activations, so it is the float twin in all but storage.
        in_floats = (plugin, oracle) == (vectors.REFERENCE, "float twin")
        assert error <= (vectors.FLOAT_TOLERANCE if in_floats else vectors.QUANTIZED_TOLERANCE), (
            oracle
        )


def test_quantizing_while_loading_gives_the_q8_0_file(build, tmp_path):
    entries = VECTORS["Q8_0"]["float twin"]
    folder = tiny.write_checkpoint(build_model(mixes.PUBLISHED["Q8_0"]), tmp_path, "BF16")
    runs = vectors.run_prompts(build, folder, vectors.REFERENCE, entries, "--quant", "q8_0")
    assert vectors.errors(runs, entries).max() <= vectors.FLOAT_TOLERANCE


def test_one_wrong_tensor_fails(build, tmp_path):
    vector = VECTORS["Q4_K_M"]
    recipe, types = mixes.recipe_and_types("Q4_K_M", vector["types"])

    def with_fault(name, values):
        return types(name, values * 0.5 if name == "blk.0.ssm_out.weight" else values)

    path = tiny.write_gguf(build_model(recipe), tmp_path / "m.gguf", with_fault)
    runs = vectors.run_prompts(build, path, vectors.REFERENCE, vector["float twin"])
    assert np.median(vectors.errors(runs, vector["float twin"])) > vectors.QUANTIZED_TOLERANCE
