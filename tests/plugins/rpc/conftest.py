"""Tiny models, and workers and relays that end with their test. All listen on loopback."""

from contextlib import ExitStack, closing

import pytest
from relay import Relay
from server_client import Worker
from support import tiny


@pytest.fixture(scope="session")
def dense(tmp_path_factory):
    """It divides among nine devices by layers, and among eight by tensors."""
    sizes = {"num_attention_heads": 8, "num_key_value_heads": 8, "intermediate_size": 256}
    model = tiny.build("qwen3", head_dim=32, num_hidden_layers=9, vocab_size=640, **sizes)
    path = tmp_path_factory.mktemp("dense") / "dense.gguf"
    return tiny.write_gguf(model, path, types=tiny.quantized("Q8_0"))


@pytest.fixture(scope="session")
def hybrid(tmp_path_factory):
    """A mixture of experts with recurrent layers and an MTP block: every op."""
    path = tmp_path_factory.mktemp("hybrid") / "hybrid.gguf"
    return tiny.write_gguf(tiny.build("qwen35moe"), path)


@pytest.fixture
def key(cli, tmp_path):
    path = tmp_path / "config/sparkplug/key"
    assert cli("keygen").stdout == f"{path}\n"
    return path


@pytest.fixture
def stack():
    with ExitStack() as made:
        yield made


@pytest.fixture
def worker(cli, stack):
    def start(*flags, port=0):
        return stack.enter_context(closing(Worker(cli.program, ["-t", 1, *flags], port)))

    return start


@pytest.fixture
def relay(stack):
    return lambda target, **options: stack.enter_context(closing(Relay(target.port, **options)))
