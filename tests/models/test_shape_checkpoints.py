"""The random checkpoints that the benchmarks time, and the bytes that `bench` counts in them."""

import numpy as np
import pytest
import shape_checkpoint
from checkpoint_formats import FORMATS

from . import quantized


@pytest.mark.parametrize("quant", FORMATS)
def test_its_logits_are_well_scaled_and_a_token_reads_what_is_stored(
    cli, tmp_path, monkeypatch, quant
):
    monkeypatch.setattr("sys.argv", ["", "tiny-qwen35moe", str(tmp_path), "--quant", quant])
    shape_checkpoint.main()
    reply = cli.greedy(tmp_path, "--prompt-tokens", "5,9,2,7,1", "-c", 64, "-n", 4, "--logprobs", 1)
    best = np.array(reply["logprobs"])[:, 0, 1]
    assert -4.5 < best.mean() < -1  # of 1,024 logits with a deviation of 2
    stored = sum(
        len(data) * (2 / 8 if ".experts." in name else 1)
        for name, (_, _, data) in quantized.read_tensors(*tmp_path.glob("*.safetensors")).items()
        if "embed" not in name
    )
    line = cli.json("bench", "-m", tmp_path, "-t", 1, "-p", 0, "-n", 1, "-r", 1)
    assert 0.98 < line["token_bytes"] / stored < 1.35
