"""Lists the names that scripts rely on: flags, keys, options, JSON fields, routes and metrics.

cd tests && ../build/venv/bin/python -m compatibility.names ../build > compatibility/1.1/names.txt
"""

import json
import re
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from models import trained
from support import tiny

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tools" / "benchmarks"))
from server_client import CHAT, TEXT, Server, events

ROOT = Path(__file__).resolve().parents[2]
ON_REFERENCE = ["--plugin", "cpu-generic", "-t", 1]
COMMANDS = {
    "run": ["-p", trained.PROMPT, "--raw", "-n", 8, "--draft", 2, "--logprobs", 1, *ON_REFERENCE],
    "bench": ["-p", 8, "-n", 2, "-r", 1, *ON_REFERENCE],
    "verify": ["-n", 4, "--parallel", 2, "-p", "the red fox counts", *ON_REFERENCE],
    "perplexity": ["-f", __file__, "-c", 64, *ON_REFERENCE],
    "tokenize": ["-p", "the"],
    "plan": ["--as-host", "gb10", "--as-host", "gb10"],
}
SAMPLING = {"max_tokens": 2, "temperature": 0, "ignore_eos": True}
MESSAGES = {"messages": [{"role": "user", "content": "Hi"}], "logprobs": True, "top_logprobs": 1}
STREAMING = {"stream": True, "stream_options": {"include_usage": True}}


def output(*words):
    done = subprocess.run([str(word) for word in words], capture_output=True, text=True)
    assert done.returncode == 0, (words, done.stderr)
    return done.stdout


def fields(place, value):
    """Each path to a plain value, with its kind. Null stands for any kind, so it is left out."""
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from fields(f"{place}.{key}", inner)
    elif isinstance(value, list):
        for inner in value:
            yield from fields(f"{place}[]", inner)
    elif value is not None:
        yield f"field {place} " + {str: "text", bool: "boolean"}.get(type(value), "number")


def flags(program):
    commands = re.findall(r"^  ([a-z]+)  ", output(program, "--help"), re.M)
    for command in commands:
        for line in output(program, command, "--help").splitlines():
            if re.match(" +(also )?-", line):
                found = re.findall(r"(?<![\w-])--?[a-z][\w-]*", line.strip().split("  ")[0])
                yield from (f"flag {command} {flag}" for flag in found)


def keys(build):
    for key in re.findall(
        r"^\| `([\w.]+)`", output(build / "tests/bin/loader_tool", "table"), re.M
    ):
        yield f"key {key}"


def support_functions():
    for header in (ROOT / "abi/support").glob("*.h"):
        found = re.findall(r"^\w[^(\n]*\b(spk_\w+)\(", header.read_text(), re.M)
        yield from (f"function {header.name} {name}" for name in found)


def probed(program):
    asked = ["cpu-generic", "--check", "--bench", "--filter", "rms_norm", "-t", 1, "--memory", "1M"]
    report = json.loads(output(program, "probe", "--json", *asked))
    report["host"] = json.loads(output(program, "probe", "--as-host", "gb10", "--dump-host"))
    yield from fields("probe", report)
    report = json.loads(output(program, "probe", "--json", "cpu-generic", "rpc-tcp"))
    for plugin in report["plugins"]:
        yield from (f"option {plugin['name']} {each['key']}" for each in plugin["options"])


def served(program, model):
    with closing(Server(program, ["-m", model, *ON_REFERENCE])) as server:
        for path in "/health", "/v1/models":
            yield from fields(path, server.call(path)[1])
        for path, body in (CHAT, MESSAGES), (TEXT, {"prompt": "the", "logprobs": 0}):
            yield from fields(path, server.call(path, body | SAMPLING)[1])
            with server.open(path, body | SAMPLING | STREAMING) as response:
                yield from fields(f"{path}:stream", list(events(response))[:-1])
        yield from fields("/v1/completions:400", server.call(TEXT, {"prompt": "a", "echo": 1})[1])
        yield from (f"metric sparkplug_{name.split('{')[0]}" for name in server.metrics())


def names(build, model):
    program = build / "bin/sparkplug"
    found = {
        *flags(program),
        *keys(build),
        *support_functions(),
        *probed(program),
        *served(program, model),
    }
    for command, words in COMMANDS.items():
        printed = output(program, command, "-m", model, *words, "--json")
        found.update(fields(command, json.loads(printed)))
    return found


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        rhymer = tiny.write_gguf(trained.load(), Path(folder) / "rhymer.gguf")
        print(*sorted(names(Path(sys.argv[1]), rhymer)), sep="\n")
