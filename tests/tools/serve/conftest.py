"""Tiny models, and servers that end with their test."""

from contextlib import ExitStack, closing

import pytest
from server_client import Server
from support import tiny


@pytest.fixture(scope="session")
def program(build):
    return build / "bin" / "sparkplug"


@pytest.fixture(scope="session")
def dense(tmp_path_factory):
    return tiny.write_gguf(tiny.build("qwen3"), tmp_path_factory.mktemp("dense") / "dense.gguf")


@pytest.fixture(scope="session")
def hybrid(tmp_path_factory):
    return tiny.write_gguf(tiny.build("qwen35"), tmp_path_factory.mktemp("hybrid") / "hybrid.gguf")


def starter(program, folder):
    # A server that outlives one test starts before that test's own isolation does.
    settings = folder / "empty.ini"
    settings.write_text("")
    servers = []
    with ExitStack() as stack:

        def start(model, *flags):
            flags = ["--config", settings, "-m", model, "-t", 1, *flags]
            servers.append(stack.enter_context(closing(Server(program, flags))))
            return servers[-1]

        yield start
        for server in servers:
            server.process.terminate()
            assert server.process.wait(60) == 0, server.log()


@pytest.fixture
def serve(program, tmp_path):
    yield from starter(program, tmp_path)


@pytest.fixture(scope="module")
def serve_module(program, tmp_path_factory):
    yield from starter(program, tmp_path_factory.mktemp("server"))


@pytest.fixture(scope="session", autouse=True)
def no_user_key():
    with pytest.MonkeyPatch.context() as patch:
        for name in ("SPARKPLUG_API_KEY", "LLAMA_API_KEY", "LLAMA_ARG_API_KEY_FILE"):
            patch.delenv(name, raising=False)
        patch.setenv("NO_PROXY", "127.0.0.1")
        yield
