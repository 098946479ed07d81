"""Starts `sparkplug serve` and talks to it, with the standard library alone."""

import http.client
import json
import os
import re
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

Json = Any
PATIENCE = 300  # seconds, for anything that should not hang
CHAT = "/v1/chat/completions"
TEXT = "/v1/completions"


def wait_for(condition: Callable[[], object], what: str, patience: float = PATIENCE) -> None:
    deadline = time.monotonic() + patience
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(0.02)


class Program:
    """A child process that has printed a line which matches `ready`."""

    def __init__(self, command: Sequence[object], ready: str, patience: float = PATIENCE) -> None:
        self.folder = tempfile.TemporaryDirectory()
        self.log_path = Path(self.folder.name) / "log"
        with self.log_path.open("w") as log:
            self.process = subprocess.Popen([str(word) for word in command], stderr=log, stdout=log)
        try:
            wait_for(
                lambda: re.search(ready, self.log()) or self.process.poll() is not None,
                f"{command[1]} to start",
                patience,
            )
            found = re.search(ready, self.log())
            if not found:
                raise RuntimeError(f"{command[1]} did not start:\n{self.log()}")
        except BaseException:
            self.kill()
            raise
        self.port = int(found[1])

    def log(self) -> str:
        return self.log_path.read_text(errors="replace")

    def pause(self) -> None:
        """Waits for the stop, since threads run on until one of them has taken the signal."""
        self.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)

    def resume(self) -> None:
        self.process.send_signal(signal.SIGCONT)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def close(self) -> None:
        self.kill()
        self.folder.cleanup()


class Worker(Program):
    """`sparkplug worker` on a loopback port. Without one, it takes any that is free."""

    def __init__(self, program: Path, flags: Sequence[object] = (), port: int = 0) -> None:
        command = [program, "worker", "--listen", f"127.0.0.1:{port}", *flags]
        super().__init__(command, r"127\.0\.0\.1:([1-9]\d*)")
        self.address = f"127.0.0.1:{self.port}"


class Server(Program):
    subcommand: tuple[str, ...] = ("serve",)
    ready = r"Serving .* at http://\S+:(\d+) "

    def __init__(self, program: Path, flags: Sequence[object]) -> None:
        command = [program, *self.subcommand, "--port", 0, *flags]
        super().__init__(command, self.ready, patience=3600)
        self.url = f"http://127.0.0.1:{self.port}"

    def send(
        self, path: str, body: Json = None, headers: dict[str, str] | None = None, method: str = ""
    ) -> http.client.HTTPConnection:
        """Sends a request and leaves its response unread. Bytes and iterators go as they are."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        data = json.dumps(body).encode() if isinstance(body, dict | list) else body
        connection.request(method or ("GET" if body is None else "POST"), path, data, headers or {})
        return connection

    @contextmanager
    def open(self, path: str, body: Json = None, **more: Any) -> Iterator[http.client.HTTPResponse]:
        """Leaving the block hangs up."""
        with closing(self.send(path, body, **more)) as link, link.getresponse() as response:
            yield response

    def call(self, path: str, body: Json = None, **more: Any) -> tuple[int, Json]:
        with self.open(path, body, **more) as response:
            return response.status, json.load(response)

    def metrics(self) -> dict[str, float]:
        with self.open("/metrics") as response:
            lines = response.read().decode().splitlines()
        samples = (line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
        return {name.removeprefix("sparkplug_"): float(value) for name, value in samples}

    def is_healthy(self) -> bool:
        return self.call("/health")[0] == 200


class LlamaServer(Server):
    """llama.cpp's `llama-server`, as a peer."""

    subcommand = ()
    ready = r"listening on http://\S+:(\d+)\s"


def events(response: http.client.HTTPResponse) -> Iterator[Json]:
    """A stream's chunks, each decoded strictly. Its last is "[DONE]", or an error."""
    for line in response:
        if line.startswith(b"data: "):
            data = line[6:].decode().strip()
            yield data if data == "[DONE]" else json.loads(data)


def text_of(chunk: Json) -> str:
    """What a reply or a chunk of either endpoint says."""
    choices = chunk.get("choices", []) if isinstance(chunk, dict) else []
    parts = (choice.get("delta") or choice.get("message") or choice for choice in choices)
    return "".join(part.get("content") or part.get("text") or "" for part in parts)
