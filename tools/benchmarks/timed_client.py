"""Times streamed requests to any OpenAI-compatible server, with the standard library alone."""

import argparse
import http.client
import json
import random
import sys
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from server_client import Json, events

PATIENCE = 3600  # seconds of silence, which a long prompt on a CPU may need


@dataclass
class Timing:
    sent: float
    arrivals: list[float]  # of the chunks that carry a part of the reply
    prompt_tokens: int
    cached_tokens: int | None  # if the server tells
    tokens: int

    @property
    def first_token(self) -> float:
        return self.arrivals[0] - self.sent

    @property
    def whole(self) -> float:
        return self.arrivals[-1] - self.sent


def parser(description: str | None) -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(
        description=description,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    made.add_argument("url", help="the server's, up to and including /v1")
    made.add_argument("--model", help="by default, the first that the server lists")
    made.add_argument("--api-key-file", type=Path)
    made.add_argument("--seed", type=int, help="by default a new one, so that nothing is cached")
    made.add_argument(
        "--logprobs",
        action="store_true",
        help="ask for them, so that tokens without text are seen too, as random weights give many",
    )
    return made


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def percentile(values: Sequence[float], share: float) -> float:
    return sorted(values)[min(int(share * len(values)), len(values) - 1)]


def carries_reply(choice: Json) -> bool:
    parts = (choice.get("delta") or {}) | choice
    keys = ("text", "content", "reasoning", "reasoning_content", "tool_calls", "logprobs")
    return any(parts.get(key) for key in (*keys, "finish_reason"))


class Client:
    """Any failure ends the benchmark, with the server's message."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.url = urlsplit(options.url)
        if self.url.scheme not in ("http", "https") or not self.url.netloc:
            sys.exit(f"{options.url} is no URL. Give one such as http://127.0.0.1:8080/v1.")
        self.headers = {"Content-Type": "application/json"}
        if options.api_key_file:
            key = options.api_key_file.read_text(encoding="utf-8-sig").strip()
            self.headers["Authorization"] = f"Bearer {key}"
        self.logprobs = options.logprobs
        self.random = random.Random(options.seed)
        self.model = options.model
        if not self.model:
            with closing(self.connect()) as link:
                self.model = json.load(self.send(link, "/models"))["data"][0]["id"]

    def connect(self) -> http.client.HTTPConnection:
        secure = self.url.scheme == "https"
        kind = http.client.HTTPSConnection if secure else http.client.HTTPConnection
        return kind(self.url.netloc, timeout=PATIENCE)

    def send(
        self, link: http.client.HTTPConnection, path: str, body: Json = None
    ) -> http.client.HTTPResponse:
        path = self.url.path.rstrip("/") + path
        try:
            link.request("POST" if body else "GET", path, body and json.dumps(body), self.headers)
            response = link.getresponse()
        except (OSError, http.client.HTTPException) as error:
            sys.exit(f"no answer from {self.url.geturl()}: {error}. Is the server running?")
        if response.status != 200:
            sys.exit(f"{path} gave {response.status}: {response.read().decode(errors='replace')}")
        return response

    def time(self, body: Json) -> Timing:
        """Sends a chat if the body has messages, and else a completion."""
        chat = "messages" in body
        body = {"model": self.model, "stream": True, "ignore_eos": True} | body
        body["stream_options"] = {"include_usage": True}
        if self.logprobs:
            body["logprobs"] = True if chat else 0
        arrivals, usage = [], None
        sent = time.perf_counter()
        with closing(self.connect()) as link:
            for chunk in events(self.send(link, "/chat" * chat + "/completions", body)):
                if chunk == "[DONE]":
                    break
                if "error" in chunk:
                    sys.exit(f"a stream failed: {chunk['error']}")
                if any(map(carries_reply, chunk.get("choices") or [])):
                    arrivals.append(time.perf_counter())
                usage = chunk.get("usage") or usage
        if not arrivals or not usage:
            sys.exit("a stream ended without a reply or without its usage.")
        cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens")
        return Timing(sent, arrivals, usage["prompt_tokens"], cached, usage["completion_tokens"])

    def completion(self, prompt: int, reply: int) -> Json:
        """A request with a prompt of its own. Its ids are low enough for any vocabulary."""
        ids = self.random.choices(range(32, 256), k=prompt)
        return {"prompt": ids, "max_tokens": reply, "temperature": 0.7, "top_k": 20}
